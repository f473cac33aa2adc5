/* OpenBLAS under a limit on the address space (ulimit -v or -d).
 *
 * It maps a large work buffer for each of its own threads and for each concurrent caller, and where that
 * fails it tries again for ever (0.3.21 does). So under a limit the buffers are mapped beforehand, where a
 * failure can be told, and no more callers enter at once than there are buffers. Without a limit these do
 * nothing. */
#pragma once

#include "base/error.h"

/* Maps buffers for up to `callers` threads: at least one, and more while they leave most of the address space
 * free. */
dt_status blas_reserve(int callers);

/* Around every call of BLAS, after blas_reserve. */
void blas_enter(void);
void blas_leave(void);
