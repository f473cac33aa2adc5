/* The split-K reduction kernel: epilogue(the sum of the partials). */
#include "kernels/cuda/epilogue/split_k.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    split_k_reduce_kernel(SplitK split_k, int vecs, UpdateEpilogue epilogue) {
  await_previous_kernel();
  split_k.sum(blockIdx.x * vecs * VEC, vecs, epilogue);
}

dt_status split_k_reduce(const Stream &stream, const SplitK &split_k, const UpdateEpilogue &epilogue) {
  return launch(stream, split_k.grid(), split_k_reduce_kernel, split_k, split_k.vecs_per_block(), epilogue);
}
