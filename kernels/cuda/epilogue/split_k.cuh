/* Split-K for wgrad: each range of K, such as a range of pixels, leaves a partial gradient in a workspace.
 * The reduction adds the partials in a fixed order, without atomics, and ends in the update's epilogue. */
#pragma once

#include "kernels/cuda/core/reduce.cuh"
#include "kernels/cuda/epilogue/update.cuh"

/* [count][size] floats. Each partial is laid out like the parameters from `first` on. */
struct SplitK {
  float *values;
  int count, size;
  size_t first;

  /* Adds up `vecs` Vec8s from `column` in a fixed order, and hands them to the epilogue. By a whole block. */
  __device__ void sum(int column, int vecs, UpdateEpilogue epilogue) const {
    __shared__ Vec8 scratch[BLOCK_THREADS];
    const int mine = column + threadIdx.x * VEC;
    const bool stores = int(threadIdx.x) < vecs && mine < size;
    const UpdateEpilogue::Fetched old = stores ? epilogue.fetch(first + mine) : UpdateEpilogue::Fetched{};
    const step_args step = epilogue.deferred.data ? step_args{} : *epilogue.step; /* arrives during the sum */
    epilogue.step = &step;
    const Vec8 total = column_sums({values, DT_F32}, count, size, column, vecs, scratch);
    if (stores) epilogue.store(first + mine, total, old);
  }

  /* The Vec8s for each block of sum(): as many as leave every thread a single round of loads. */
  int vecs_per_block() const {
    int vecs = BLOCK_THREADS;
    while (vecs > 2 && BLOCK_THREADS / vecs * 4 < count) vecs /= 2;
    return vecs;
  }
  Grid grid() const { return {unsigned(divide_up(size, vecs_per_block() * VEC)), BLOCK_THREADS}; }
};

dt_status split_k_reduce(const Stream &stream, const SplitK &split_k, const UpdateEpilogue &epilogue);
