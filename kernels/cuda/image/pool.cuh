/* The three poolings of kernels/stage.h, for N neighbouring channels of one window. */
#pragma once

#include "kernels/cuda/image/window.cuh"
#include "kernels/cuda/pointwise.cuh"

#include <math_constants.h>

enum { NO_TAP = -1 };

template <int N>
struct Pooled {
  float value[N];
  int tap[N]; /* the cell that gets the error, or NO_TAP; an average has none */
};

/* Each of these takes `cells`, which calls its argument with (tap, values) for every cell inside the image,
 * in row order. NaN goes through all of them. */

template <int N, class Cells>
__device__ Pooled<N> pool_average(Cells cells, float share) {
  Pooled<N> pooled = {};
  cells([&](int, const auto &cell) {
#pragma unroll
    for (int i = 0; i < N; i++) pooled.value[i] = fmaf(cell[i], share, pooled.value[i]);
  });
  return pooled;
}

/* A window with no cell above `floor` gives that, and passes no error. */
template <int N, class Cells>
__device__ Pooled<N> pool_maximum(Cells cells, float floor) {
  Pooled<N> pooled;
#pragma unroll
  for (int i = 0; i < N; i++) pooled.value[i] = floor, pooled.tap[i] = NO_TAP;
  cells([&](int tap, const auto &cell) {
#pragma unroll
    for (int i = 0; i < N; i++)
      if (cell[i] > pooled.value[i] || isnan(cell[i])) pooled.value[i] = cell[i], pooled.tap[i] = tap;
  });
  return pooled;
}

__device__ inline float positive_part(float value) { return activation_value(ACTIVATION_RELU, value); }

/* Stochastic pooling in training. draw(i) is channel i's 16 bits. */
template <int N, class Cells, class Draw>
__device__ Pooled<N> pool_by_lot(Cells cells, Draw draw) {
  float mark[N] = {}, running[N] = {};
  cells([&](int, const auto &cell) {
#pragma unroll
    for (int i = 0; i < N; i++) mark[i] += positive_part(cell[i]);
  });
  Pooled<N> pooled;
#pragma unroll
  for (int i = 0; i < N; i++) {
    mark[i] *= (float(draw(i)) + 0.5f) / 65536.f;
    pooled.value[i] = mark[i]; /* it stays only if no cell is picked: zero, or not finite */
    pooled.tap[i] = NO_TAP;
  }
  cells([&](int tap, const auto &cell) {
#pragma unroll
    for (int i = 0; i < N; i++) {
      running[i] += positive_part(cell[i]);
      if (pooled.tap[i] == NO_TAP && running[i] > mark[i]) pooled.value[i] = cell[i], pooled.tap[i] = tap;
    }
  });
  return pooled;
}

/* Stochastic pooling in evaluation: what the lot gives on average. */
template <int N, class Cells>
__device__ Pooled<N> pool_expectation(Cells cells) {
  Pooled<N> pooled = {};
  float sum[N] = {};
  cells([&](int, const auto &cell) {
#pragma unroll
    for (int i = 0; i < N; i++) {
      const float a = positive_part(cell[i]);
      sum[i] += a;
      pooled.value[i] = fmaf(a, a, pooled.value[i]);
    }
  });
#pragma unroll
  for (int i = 0; i < N; i++) pooled.value[i] /= sum[i] == 0.f ? 1.f : sum[i];
  return pooled;
}

inline Draws pool_draws(const stage &s, uint64_t seed, const step_args *step) {
  return {{uint32_t(seed), uint32_t(seed >> 32)}, RANDOM_TAG(RANDOM_POOL, s.layer), step};
}
