/* What follows a stage's operation: bias, activation and dropout, and the way back through them.
 *
 * Activate and Backpropagate are *sinks*: a kernel computes an octet of sums and hands it to put(), which
 * finishes and stores it. So every kernel fuses these passes without knowing them. What put() needs from
 * memory comes from fetch(), which a kernel may call early. */
#pragma once

#include "base/random.h"
#include "kernels/cuda/parameters.cuh"

#include <curand_philox4x32_x.h> /* curand_kernel.h would put a megabyte of other generators' tables in each file */

/* The 16-bit draws of base/random.h, for one purpose and layer. */
struct Draws {
  uint2 key;
  uint32_t tag;
  const step_args *step; /* NULL in evaluation, which draws nothing */

  /* The draws of units `unit` to `unit + 7` in this rank's row `row`, as four pairs. */
  __device__ uint4 of(int row, uint32_t unit) const {
    uint4 counter = {unit / OCTET, uint32_t(step->global_row + row), step->step, tag};
    uint4 block = curand_Philox4x32_10(counter, key);
    if (unit % OCTET == 0) return block;

    /* An image whose channels are no multiple of eight: the octet straddles two blocks. */
    counter.x++;
    uint4 next = curand_Philox4x32_10(counter, key);
    for (uint32_t skip = unit % OCTET; skip > 0; skip--) {
      block = {__funnelshift_r(block.x, block.y, 16), __funnelshift_r(block.y, block.z, 16),
               __funnelshift_r(block.z, block.w, 16), __funnelshift_r(block.w, next.x, 16)};
      next = {__funnelshift_r(next.x, next.y, 16), __funnelshift_r(next.y, next.z, 16),
              __funnelshift_r(next.z, next.w, 16), next.w >> 16};
    }
    return block;
  }

  __device__ static uint32_t pick(uint4 draws, int i) {
    const uint32_t words[] = {draws.x, draws.y, draws.z, draws.w};
    return i % 2 ? words[i / 2] >> 16 : words[i / 2] & 0xFFFFu;
  }
};

struct Dropout {
  Draws draws;
  uint32_t threshold; /* 0 keeps every unit, as in evaluation */
  float scale;

  __device__ void apply(const Tensor &tensor, Place place, Octet &v) const {
    if (threshold == 0 && scale == 1.f) return;
    uint4 drawn = threshold ? draws.of(place.row, place.pixel * tensor.channels + place.channel) : uint4{};
#pragma unroll
    for (int i = 0; i < OCTET; i++) v[i] = Draws::pick(drawn, i) < threshold ? 0.f : v[i] * scale;
  }
};

inline Dropout dropout_for(const dropout &d, uint64_t seed, const step_args *step) {
  Draws draws = {{uint32_t(seed), uint32_t(seed >> 32)}, RANDOM_TAG(RANDOM_DROPOUT, d.layer), step};
  if (d.threshold == 0) return {draws, 0, 1.f};
  return step ? Dropout{draws, d.threshold, d.train_scale} : Dropout{draws, 0, d.eval_scale};
}

/* NaN goes through every one of these, so that it reaches the loss. */
__device__ inline float activation_value(activation kind, float z) {
  switch (kind) {
  case ACTIVATION_SIGMOID: return __fdividef(1.f, 1.f + __expf(-z));
  case ACTIVATION_TANH: return tanhf(z);
  case ACTIVATION_RELU: return z < 0.f ? 0.f : z;
  default: return z;
  }
}

/* One instruction, and within 2^-11: a quarter of what rounding to bf16 adds. */
__device__ inline float rough_tanh(float z) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(z));
  return z;
}

/* The derivative, from the activation's value y. Rounding to bf16 can carry y just past 1. */
__device__ inline float activation_slope(activation kind, float y) {
  switch (kind) {
  case ACTIVATION_SIGMOID: return fmaxf(y * (1.f - y), 0.f);
  case ACTIVATION_TANH: return fmaxf(1.f - y * y, 0.f);
  case ACTIVATION_RELU: return y > 0.f ? 1.f : 0.f;
  default: return 1.f;
  }
}

/* Calls `each(kind, i)` over an octet with `kind` a constant, which keeps the branch outside the loop. */
template <class Each>
__device__ void for_octet(activation kind, Each each) {
  auto over = [&](activation constant) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) each(constant, i);
  };
  if (kind == ACTIVATION_SIGMOID)
    over(ACTIVATION_SIGMOID);
  else if (kind == ACTIVATION_RELU)
    over(ACTIVATION_RELU);
  else if (kind == ACTIVATION_TANH)
    over(ACTIVATION_TANH);
}

/* out = dropout(activation(sum + bias)) */
struct Activate {
  using Fetched = Raw;

  Tensor out;
  Weights weights; /* without an operand where the stage has no biases */
  size_t biases;
  activation kind;
  Dropout dropout;

  __device__ Raw fetch(Place place) const {
    return weights.operand.data ? weights.fetch(biases + place.channel) : Raw{};
  }

  __device__ Octet finish(Place place, Octet v, const Raw &bias) const {
    v += weights.decode(bias);
    if (kind == ACTIVATION_TANH && out.type == DT_BF16) {
#pragma unroll
      for (int i = 0; i < OCTET; i++) v[i] = rough_tanh(v[i]);
    } else {
      for_octet(kind, [&](activation constant, int i) { v[i] = activation_value(constant, v[i]); });
    }
    dropout.apply(out, place, v);
    if (place.channel + OCTET > out.channels) {
#pragma unroll
      for (int i = 0; i < OCTET; i++) v[i] = place.channel + i < out.channels ? v[i] : 0.f;
    }
    return v;
  }

  __device__ void put(Place place, const Octet &sum, const Raw &bias) const {
    out.store(out.index(place), finish(place, sum, bias));
  }
  __device__ void put(Place place, const Octet &sum) const { put(place, sum, fetch(place)); }
};

/* out = the error at a stage's operation, given the error at the stage's output. */
struct Backpropagate {
  using Fetched = Raw;

  Tensor out;
  Array values; /* the stage's output, shaped like `out` */
  activation kind;
  Dropout dropout;

  __device__ Raw fetch(Place place) const {
    return kind == ACTIVATION_NONE ? Raw{} : values.fetch(out.index(place));
  }

  __device__ Octet finish(Place place, Octet error, const Raw &fetched) const {
    Octet y = values.decode(fetched);
    float unscale = __fdividef(1.f, dropout.scale);
    for_octet(kind,
              [&](activation constant, int i) { error[i] *= activation_slope(constant, y[i] * unscale); });

    /* A dropped unit was stored as 0, where these two have no slope: the mask need not be drawn again. */
    Dropout again = dropout;
    if (kind == ACTIVATION_SIGMOID || kind == ACTIVATION_RELU) again.threshold = 0;
    again.apply(out, place, error);
    return error;
  }

  __device__ void put(Place place, const Octet &error, const Raw &fetched) const {
    out.store(out.index(place), finish(place, error, fetched));
  }
  __device__ void put(Place place, const Octet &error) const { put(place, error, fetch(place)); }
};

/* Passes `sums`, shaped like the sink's output and perhaps the same memory, through the sink: for operations
 * that cuBLAS computes. */
dt_status pointwise(const Lane &lane, Array sums, const Activate &sink);
dt_status pointwise(const Lane &lane, Array sums, const Backpropagate &sink);
