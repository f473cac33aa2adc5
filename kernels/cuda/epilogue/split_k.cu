#include "kernels/cuda/epilogue/split_k.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    sum_parts(SplitK parts, int vecs, UpdateEpilogue epilogue) {
  await_previous_kernel();
  parts.sum(blockIdx.x * vecs * VEC, vecs, epilogue);
}

dt_status split_k_reduce(const Stream &stream, const SplitK &parts, const UpdateEpilogue &epilogue) {
  return launch(stream, parts.grid(), sum_parts, parts, parts.vecs_per_block(), epilogue);
}
