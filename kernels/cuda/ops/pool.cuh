/* The three poolings of kernels/stage.h, a Vec8 at a time. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"

enum { NO_TAP = -1 };

struct Pooled {
  Vec8 value;
  int tap[VEC]; /* the cell that gets the gradient, or NO_TAP */
};

/* Each of these takes `cells`, which calls its argument with (tap, values) for every cell inside the image,
 * in row order. NaN goes through all of them. */

template <class Cells>
__device__ Vec8 pool_average(Cells cells, float share) {
  Vec8 mean = {};
  cells([&](int, const Vec8 &cell) {
#pragma unroll
    for (int i = 0; i < VEC; i++) mean[i] = fmaf(cell[i], share, mean[i]);
  });
  return mean;
}

/* A window with no cell above `floor` gives that, and passes no gradient. */
template <class Cells>
__device__ Pooled pool_maximum(Cells cells, float floor) {
  Pooled pooled;
#pragma unroll
  for (int i = 0; i < VEC; i++) pooled.value[i] = floor, pooled.tap[i] = NO_TAP;
  cells([&](int tap, const Vec8 &cell) {
#pragma unroll
    for (int i = 0; i < VEC; i++)
      if (cell[i] > pooled.value[i] || isnan(cell[i])) pooled.value[i] = cell[i], pooled.tap[i] = tap;
  });
  return pooled;
}

/* Stochastic pooling (Zeiler and Fergus, 2013) in training: samples cell i with probability a[i] / sum(a),
 * where a = max(x, 0), by inverse CDF. */
template <class Cells>
__device__ Pooled pool_stochastic(Cells cells, uint4 drawn) {
  float threshold[VEC] = {}, running[VEC] = {};
  cells([&](int, const Vec8 &cell) {
#pragma unroll
    for (int i = 0; i < VEC; i++) threshold[i] += math_positive_part(cell[i]);
  });
  Pooled pooled;
#pragma unroll
  for (int i = 0; i < VEC; i++) {
    threshold[i] *= (float(PhiloxDraws::pick(drawn, i)) + 0.5f) / 65536.f;
    pooled.value[i] = threshold[i]; /* it stays only if no cell is picked: zero, or not finite */
    pooled.tap[i] = NO_TAP;
  }
  cells([&](int tap, const Vec8 &cell) {
#pragma unroll
    for (int i = 0; i < VEC; i++) {
      running[i] += math_positive_part(cell[i]);
      if (pooled.tap[i] == NO_TAP && running[i] > threshold[i])
        pooled.value[i] = cell[i], pooled.tap[i] = tap;
    }
  });
  return pooled;
}

/* Stochastic pooling in evaluation: the expected value, sum(a^2) / sum(a). */
template <class Cells>
__device__ Vec8 pool_expectation(Cells cells) {
  Vec8 mean = {};
  float sum[VEC] = {};
  cells([&](int, const Vec8 &cell) {
#pragma unroll
    for (int i = 0; i < VEC; i++) {
      const float a = math_positive_part(cell[i]);
      sum[i] += a;
      mean[i] = fmaf(a, a, mean[i]);
    }
  });
#pragma unroll
  for (int i = 0; i < VEC; i++) mean[i] /= sum[i] == 0.f ? 1.f : sum[i];
  return mean;
}

/* What each cell counts for. */
inline float pool_share(const stage &s) {
  return s.kind == STAGE_AVGPOOL ? 1.f / float(s.window.height * s.window.width) : 1.f;
}

inline PhiloxDraws pool_draws(const stage &s, uint64_t seed, const step_args *step) {
  return {{uint32_t(seed), uint32_t(seed >> 32)}, RANDOM_TAG(RANDOM_POOL, s.layer), step};
}

/* A Vec8's argmax: its chosen taps, of BITS each. NO_TAP becomes the largest value. */
template <int BITS>
struct alignas(BITS) Choices {
  static constexpr int PER_WORD = 32 / BITS;
  static constexpr uint32_t MASK = ~0u >> (32 - BITS);
  uint32_t word[VEC / PER_WORD];

  __device__ static Choices of(const Pooled &pooled) {
    Choices choices = {};
#pragma unroll
    for (int i = 0; i < VEC; i++) choices.word[i / PER_WORD] |= (pooled.tap[i] & MASK) << i % PER_WORD * BITS;
    return choices;
  }

  /* Adds dy for the channels that chose `tap`. */
  __device__ void route(uint32_t tap, const Vec8 &dy, Vec8 &sum) const {
    const uint32_t everywhere = tap * (~0u / MASK);
#pragma unroll
    for (int i = 0; i < VEC; i++)
      if (((word[i / PER_WORD] ^ everywhere) & MASK << i % PER_WORD * BITS) == 0) sum[i] += dy[i];
  }
};
