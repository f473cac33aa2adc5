/* The GEMM of evaluation: z = x w', on weights that were packed beforehand.
 *
 * Unlike BLAS it allocates nothing, has no threads or settings, and sums each output in one order whatever
 * the tile. So a row comes to the same bits alone as among others. */
#pragma once

#include "kernels/cpu/gemm.h"

/* A panel is so many rows of w, or those that are left, transposed. The kernels may read up to
 * that many floats past the last panel. */
enum { PANEL_WIDTH = 16 };

/* Writes the panels of some rows of w[][k] to the same place in `packed`. */
void packed_arrange(operand w, span rows, size_t k, float *packed);

/* The kernels that this host can run, the fastest first, up to one without a name. Their `b` is a packed w,
 * as its transpose. A tile's columns are whole panels. */
const gemm_kernel *packed_kernels(void);
