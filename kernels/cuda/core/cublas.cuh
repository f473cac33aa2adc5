/* Row-major GEMMs through cuBLASLt. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

/* `pitch` values lie between the starts of stored rows. A transposed matrix is stored the other way round. */
struct Matrix {
  Array values;
  int pitch;
  bool transposed = false;
};

/* c[m][n] = a[m][k] b[k][n] */
struct Gemm {
  int m, n, k;
  Matrix a, b;
};

/* Accumulation is fp32 whatever c's type, and the algorithm follows from the shapes alone. */
dt_status cublas_gemm(const Stream &stream, precision precision, const Gemm &gemm, Matrix c);

/* The backend's `matmul`. */
dt_status blas_matmul(backend_device *device, const matmul_job *job);
