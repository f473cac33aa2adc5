/* A bias's gradient: the sum of its channel's errors over every row and pixel. */
#pragma once

#include "kernels/cuda/update.cuh"

/* The sums down `rows` rows of `octets` neighbouring octets, a power of two up to BLOCK_THREADS, which start
 * at `first`. Called by the block's first BLOCK_THREADS threads, of which thread t < octets gets the t-th
 * sum. Octets at or past `pitch` sum to zero. `scratch` is shared memory for BLOCK_THREADS octets. */
__device__ inline Octet sum_down_rows(Array values, size_t rows, int pitch, int first, int octets,
                                      Octet *scratch) {
  enum { IN_FLIGHT = 4 };
  const int thread = threadIdx.x, lanes = BLOCK_THREADS / octets, column = first + thread % octets * OCTET;
  Octet sum = {};
  for (size_t row = thread / octets; row < rows && column < pitch; row += IN_FLIGHT * lanes) {
    Raw raw[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      raw[i] = row + i * lanes < rows ? values.fetch((row + i * lanes) * pitch + column) : Raw{};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) sum += values.decode(raw[i]);
  }

  for (int distance = 16; distance >= octets; distance /= 2) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) sum[i] += __shfl_xor_sync(~0u, sum[i], distance);
  }
  scratch[thread] = sum;
  asm volatile("bar.sync 1, %0;" ::"n"(int(BLOCK_THREADS)) : "memory");
  if (const int apart = max(octets, 32); thread < octets) {
#pragma unroll
    for (int i = 1; i < BLOCK_THREADS / 32; i++)
      if (i * apart < BLOCK_THREADS) sum += scratch[i * apart + thread];
  }
  return sum;
}

/* The floats of scratch that bias_gradient needs for these errors. */
size_t bias_scratch_floats(const Tensor &errors);

/* Hands the sink the gradient of all errors.channel_pitch biases, at sink.biases. */
dt_status bias_gradient(const Lane &lane, const Tensor &errors, float *scratch, const GradientSink &sink);
