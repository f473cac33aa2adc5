#include "kernels/cuda/core/cublas.cuh"

#include <algorithm>

#define BLAS_TRY(call) DT_TRY(blas_status((call), #call))

/* A row-major matrix of `rows` by `columns` is, to cuBLAS, its own column-major transpose. */
static dt_status lay_out(cublasLtMatrixLayout_t layout, const Matrix &matrix, int rows, int columns) {
  if (matrix.transposed) std::swap(rows, columns);
  BLAS_TRY(cublasLtMatrixLayoutInit(layout, matrix.values.type == DT_BF16 ? CUDA_R_16BF : CUDA_R_32F, columns,
                                    rows, matrix.pitch));
  return DT_OK;
}

template <class Value>
static dt_status prefer(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t what,
                        Value value) {
  BLAS_TRY(cublasLtMatmulPreferenceSetAttribute(preference, what, &value, sizeof value));
  return DT_OK;
}

/* The largest power of two that divides the address, up to 16 bytes: all that a tensor core asks for. */
static uint32_t alignment(const Matrix &matrix) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(matrix.values.data) | 16;
  return uint32_t(bits & -bits);
}

/* Row-major c = a b is column-major c' = b' a'. So cuBLAS gets the operands in the other order, and nothing
 * is copied. The descriptors live on the stack: a step allocates nothing. */
dt_status cublas_gemm(const Stream &stream, precision precision, const Gemm &gemm, Matrix c) {
  cublasLtMatmulDescOpaque_t operation;
  BLAS_TRY(cublasLtMatmulDescInit(
      &operation, precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
      CUDA_R_32F));
  const int32_t transpose_first = gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                transpose_second = gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  BLAS_TRY(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose_first,
                                          sizeof transpose_first));
  BLAS_TRY(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSB, &transpose_second,
                                          sizeof transpose_second));

  cublasLtMatrixLayoutOpaque_t first, second, result;
  DT_TRY(lay_out(&first, gemm.b, gemm.k, gemm.n));
  DT_TRY(lay_out(&second, gemm.a, gemm.m, gemm.k));
  DT_TRY(lay_out(&result, c, gemm.m, gemm.n));

  const size_t workspace_bytes = stream.workspace ? size_t(BLAS_WORKSPACE_BYTES) : 0;
  cublasLtMatmulPreferenceOpaque_t preference;
  BLAS_TRY(cublasLtMatmulPreferenceInit(&preference));
  DT_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t(workspace_bytes)));
  /* Left alone, a split sum may be added up in the output's type. */
  DT_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)));
  DT_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(gemm.b)));
  DT_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(gemm.a)));
  DT_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(c)));
  DT_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(c)));

  cublasLtMatmulHeuristicResult_t choice;
  int found = 0;
  BLAS_TRY(cublasLtMatmulAlgoGetHeuristic(stream.device->blas, &operation, &first, &second, &result, &result,
                                          &preference, 1, &choice, &found));
  if (!found)
    return DT_FAIL(DT_FAILED, "cuBLASLt has no algorithm for a %d x %d x %d GEMM on %s. Try precision=fp32.",
                   gemm.m, gemm.n, gemm.k, stream.device->name);

  const float one = 1.f, zero = 0.f;
  BLAS_TRY(cublasLtMatmul(stream.device->blas, &operation, &one, gemm.b.values.data, &first,
                          gemm.a.values.data, &second, &zero, c.values.data, &result, c.values.data, &result,
                          &choice.algo, stream.workspace, workspace_bytes, stream.handle));
  return DT_OK;
}

dt_status blas_matmul(backend_device *head, const matmul_job *job) {
  const Device &device = *static_cast<Device *>(head);
  const dt_type type = job->precision == PRECISION_BF16 ? DT_BF16 : DT_F32;
  const Gemm gemm = {job->m,
                     job->n,
                     job->k,
                     {{const_cast<void *>(job->a), type}, job->a_pitch, job->a_transposed},
                     {{const_cast<void *>(job->b), type}, job->b_pitch, job->b_transposed}};
  DT_TRY(device_enter(head));
  DT_TRY(
      cublas_gemm({&device, device.spare, nullptr}, job->precision, gemm, {{job->c, DT_F32}, job->c_pitch}));
  return stream_wait(head, nullptr);
}
