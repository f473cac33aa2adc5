/* A transposed copy of an fp32 matrix, for a tf32 product with more turned operands than wgmma.cuh allows. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"

/* What store_transposed needs of its lane's workspace, for a matrix that is stored as `rows` by `columns`. */
size_t transposed_bytes(int rows, int columns);

/* Copies a matrix of `rows` by `columns` to the lane's workspace the other way round, and makes `matrix`
 * describe the copy. Its stored rows have a multiple of VEC values. */
dt_status store_transposed(const Stream &stream, Matrix &matrix, int rows, int columns);
