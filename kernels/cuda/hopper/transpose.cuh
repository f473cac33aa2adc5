/* An fp32 transpose, for a tf32 GEMM with more MN-major operands than wgmma allows. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"

/* The stream workspace that store_transposed needs, for a matrix stored as `rows` by `columns`. */
size_t transposed_bytes(int rows, int columns);

/* Transposes a matrix of `rows` by `columns` into the stream's workspace, and makes `matrix` describe the
 * copy, whose pitch is a multiple of VEC. */
dt_status store_transposed(const Stream &stream, Matrix &matrix, int rows, int columns);
