/* A gradient that was computed in parts, such as one for each block of pixels, on its way to the sink. */
#pragma once

#include "kernels/cuda/bias.cuh"

/* [count][size] floats. Each part is laid out like the parameters from `first` on. */
struct Parts {
  float *values;
  int count, size;
  size_t first;

  /* Adds up `octets` octets from `column` in a fixed order, and hands them to the sink. By a whole block. */
  __device__ void sum(int column, int octets, const GradientSink &sink) const {
    __shared__ Octet scratch[BLOCK_THREADS];
    const int mine = column + threadIdx.x * OCTET;
    const bool puts = int(threadIdx.x) < octets && mine < size;
    const GradientSink::Fetched old = puts ? sink.fetch(first + mine) : GradientSink::Fetched{};
    const Octet total = sum_down_rows({values, DT_F32}, count, size, column, octets, scratch);
    if (puts) sink.put(first + mine, total, old);
  }

  /* The octets for each block of sum(): as many as leave every thread a single round of loads. */
  int octets_per_block() const {
    int octets = BLOCK_THREADS;
    while (octets > 2 && BLOCK_THREADS / octets * 4 < count) octets /= 2;
    return octets;
  }
  Grid grid() const { return {unsigned(divide_up(size, octets_per_block() * OCTET)), BLOCK_THREADS}; }
};

dt_status parts_sum(const Lane &lane, const Parts &parts, const GradientSink &sink);
