#include "kernels/cuda/hopper/tensor_map.cuh"

#include <cudaTypedefs.h>
#include <utility>

/* The module does not link libcuda, so it looks the driver's entry point up. */
dt_status make_tensor_map(CUtensorMap *map, const Matrix &matrix, int rows, int columns, int box_lines) {
  static PFN_cuTensorMapEncodeTiled_v12000 encode;
  void **address = reinterpret_cast<void **>(&encode);
#if CUDART_VERSION >= 13000
  if (!encode)
    CUDA_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", address, 12000, cudaEnableDefault));
#else
  if (!encode) CUDA_TRY(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", address, cudaEnableDefault));
#endif
  if (matrix.transposed) std::swap(rows, columns);
  const dt_type type = matrix.values.type;
  const cuuint64_t extent[] = {cuuint64_t(columns), cuuint64_t(rows)},
                   pitch_bytes[] = {cuuint64_t(matrix.pitch) * value_bytes(type)};
  const cuuint32_t box[] = {cuuint32_t(line_values(type)), cuuint32_t(box_lines)}, steps[] = {1, 1};
  /* TMA rounds to the nearest tf32, where the tensor cores would truncate. */
  const auto format = type == DT_BF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const CUresult result = encode(map, format, 2, matrix.values.data, extent, pitch_bytes, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS
             ? DT_OK
             : DT_FAIL(DT_FAILED, "CUDA: error %d, in cuTensorMapEncodeTiled for a %d x %d matrix.", result,
                       rows, columns);
}
