/* GEMMs. Each task multiplies its own tile with one-threaded BLAS, and can then go on working on
 * that tile. This behaves alike under the pthread and the OpenMP builds of OpenBLAS. */
#pragma once

#include "kernels/cpu/team.h"

/* A row-major matrix, or with `transposed` the transpose of one. */
typedef struct {
  const float *values;
  size_t pitch;
  bool transposed;
} operand;

/* a[m][k] b[k][n] */
typedef struct {
  operand a, b;
  size_t k;
} gemm;

typedef struct {
  span rows, columns;
} tile;

/* A task's share of `whole`, as near to square as the task count allows, since BLAS repacks a tile's rows of
 * a and columns of b. Columns are cut at multiples of 16. A share may be empty. */
tile tile_share(tile whole, task self);

/* Stores one tile of the result, or with `add` adds it, at `corner`: the address of the tile's
 * first value. */
typedef void gemm_function(const gemm *p, tile t, float *corner, size_t pitch, bool add);

typedef struct {
  const char *name;
  gemm_function *multiply;
} gemm_kernel;

gemm_function gemm_tile; /* by BLAS. A stage calls its plan's `multiply` instead */

dt_status cpu_matmul(backend_device *device, const matmul_job *job);
