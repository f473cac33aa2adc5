/* A block-wide column reduction, in a fixed order: warp shuffles, and then shared memory. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

/* The Vec8s of a block's strip of columns: `most`, a power of two, or the least such that holds the pitch. */
inline int strip_vecs(int pitch, int most) {
  return most / 2 * VEC >= pitch ? strip_vecs(pitch, most / 2) : most;
}

/* Thread t < vecs, a power of two, gets the sum over the threads t, t + vecs and so on. Called by the block's
 * first BLOCK_THREADS threads. `scratch` is shared memory for as many Vec8s. */
__device__ inline Vec8 sum_over_threads(Vec8 sum, int vecs, Vec8 *scratch) {
  const int thread = threadIdx.x;
  for (int distance = 16; distance >= vecs; distance /= 2) {
#pragma unroll
    for (int i = 0; i < VEC; i++) sum[i] += __shfl_xor_sync(~0u, sum[i], distance);
  }
  scratch[thread] = sum;
  asm volatile("bar.sync 1, %0;" ::"n"(int(BLOCK_THREADS)) : "memory");
  if (const int apart = max(vecs, 32); thread < vecs) {
#pragma unroll
    for (int i = 1; i < BLOCK_THREADS / 32; i++)
      if (i * apart < BLOCK_THREADS) sum += scratch[i * apart + thread];
  }
  return sum;
}

/* The column sums over `rows` rows of `vecs` neighbouring Vec8s, a power of two up to BLOCK_THREADS, which
 * start at `first`. Called by the block's first BLOCK_THREADS threads, of which thread t < vecs gets the t-th
 * sum. Vec8s at or past `pitch` sum to zero. `scratch` is shared memory for BLOCK_THREADS Vec8s. */
__device__ inline Vec8 column_sums(Array values, size_t rows, int pitch, int first, int vecs, Vec8 *scratch) {
  enum { IN_FLIGHT = 4 };
  const int thread = threadIdx.x, row_step = BLOCK_THREADS / vecs, column = first + thread % vecs * VEC;
  Vec8 sum = {};
  for (size_t row = thread / vecs; row < rows && column < pitch; row += IN_FLIGHT * row_step) {
    RawVec8 raw[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      raw[i] = row + i * row_step < rows ? values.fetch((row + i * row_step) * pitch + column) : RawVec8{};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) sum += values.decode(raw[i]);
  }
  return sum_over_threads(sum, vecs, scratch);
}
