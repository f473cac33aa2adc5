/* What follows a stage's operation: bias, activation and dropout, and the backward pass through them.
 *
 * These are *epilogues*: a kernel hands eight accumulators to store(), which finishes and stores them. So
 * every kernel fuses these passes without knowing them. What store() needs from memory comes from fetch(),
 * which a kernel may call early. */
#pragma once

#include "base/random.h"
#include "kernels/cuda/core/weights.cuh"

#include <curand_philox4x32_x.h> /* curand_kernel.h would put a megabyte of other generators' tables in each file */

/* The 16-bit draws of base/random.h, for one purpose and layer. */
struct PhiloxDraws {
  uint2 key;
  uint32_t tag;
  const step_args *step; /* NULL in evaluation, which draws nothing */

  /* The draws of units `unit` to `unit + 7` in this rank's row `row`, as four pairs. */
  __device__ uint4 of(int row, uint32_t unit) const {
    uint4 counter = {unit / VEC, uint32_t(step->global_row + row), step->step, tag};
    uint4 bits = curand_Philox4x32_10(counter, key);
    if (unit % VEC == 0) return bits;

    /* An image whose channels are no multiple of eight: the Vec8 straddles two Philox outputs. */
    counter.x++;
    uint4 next = curand_Philox4x32_10(counter, key);
    for (uint32_t skip = unit % VEC; skip > 0; skip--) {
      bits = {__funnelshift_r(bits.x, bits.y, 16), __funnelshift_r(bits.y, bits.z, 16),
              __funnelshift_r(bits.z, bits.w, 16), __funnelshift_r(bits.w, next.x, 16)};
      next = {__funnelshift_r(next.x, next.y, 16), __funnelshift_r(next.y, next.z, 16),
              __funnelshift_r(next.z, next.w, 16), next.w >> 16};
    }
    return bits;
  }

  __device__ static uint32_t pick(uint4 draws, int i) {
    const uint32_t words[] = {draws.x, draws.y, draws.z, draws.w};
    return i % 2 ? words[i / 2] >> 16 : words[i / 2] & 0xFFFFu;
  }
};

struct Dropout {
  PhiloxDraws draws;
  uint32_t threshold; /* 0 keeps every unit, as in evaluation */
  float scale;

  __host__ __device__ bool is_identity() const { return threshold == 0 && scale == 1.f; }

  __device__ void apply(const Tensor &tensor, Coord coord, Vec8 &v) const {
    if (is_identity()) return;
    uint4 drawn = threshold ? draws.of(coord.row, coord.pixel * tensor.channels + coord.channel) : uint4{};
#pragma unroll
    for (int i = 0; i < VEC; i++) v[i] = PhiloxDraws::pick(drawn, i) < threshold ? 0.f : v[i] * scale;
  }
};

inline Dropout dropout_for(const dropout &d, uint64_t seed, const step_args *step) {
  PhiloxDraws draws = {{uint32_t(seed), uint32_t(seed >> 32)}, RANDOM_TAG(RANDOM_DROPOUT, d.layer), step};
  if (d.threshold == 0) return {draws, 0, 1.f};
  return step ? Dropout{draws, d.threshold, d.train_scale} : Dropout{draws, 0, d.eval_scale};
}

/* One instruction, and within 2^-11: a quarter of what rounding to bf16 adds. */
__device__ inline float tanh_approx(float z) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(z));
  return z;
}

#define COUNT_ACTIVATION(kind, source) +1
enum { ACTIVATION_KINDS = ACTIVATIONS(COUNT_ACTIVATION) };

/* Calls use(a), with a's kind a constant. It bisects, since a chain of tests becomes a jump table, which a
 * short kernel waits for in constant memory. */
template <int FIRST = 0, int END = ACTIVATION_KINDS, class Use>
__device__ __forceinline__ void with_constant_kind(activation a, Use use) {
  constexpr int MIDDLE = (FIRST + END) / 2;
  if constexpr (END == FIRST + 1)
    use(activation{activation_kind(FIRST), a.argument});
  else if (a.kind < MIDDLE)
    with_constant_kind<FIRST, MIDDLE>(a, use);
  else
    with_constant_kind<MIDDLE, END>(a, use);
}

/* Calls `each(a, i)` over a Vec8, with the branch on a's kind outside the loop. */
template <class Each>
__device__ void for_vec(activation a, Each each) {
  with_constant_kind(a, [&](activation constant) {
#pragma unroll
    for (int i = 0; i < VEC; i++) each(constant, i);
  });
}

/* out = dropout(activation(z)), with z = accumulator + bias */
struct ForwardEpilogue {
  using Fetched = RawVec8;

  Tensor out;
  Weights weights; /* without an operand where the stage has no biases */
  size_t biases;
  ::activation activation;
  Dropout dropout;
  void *z; /* where an activation that keeps its input saves that, shaped like `out`; NULL in evaluation */

  bool is_identity() const {
    return !weights.operand.data && activation.kind == ACTIVATION_NONE && dropout.is_identity();
  }
  /* One that is. */
  static ForwardEpilogue storing(const Tensor &out) {
    return {out, {}, 0, {ACTIVATION_NONE}, {{}, 0, 1.f}, nullptr};
  }

  __device__ RawVec8 fetch(Coord coord) const {
    return weights.operand.data ? weights.fetch(biases + coord.channel) : RawVec8{};
  }

  /* All but the store of `out`. The coordinate may lie outside the tensor. */
  __device__ Vec8 apply(Coord coord, Vec8 v, const RawVec8 &bias) const {
    v += weights.decode(bias);
    if (activation_keeps_input(activation) && z && coord.row < out.rows && coord.channel < out.channel_pitch)
      Array{z, out.type}.store(out.index(coord), v);
    if (activation.kind == ACTIVATION_TANH && out.type == DT_BF16) {
#pragma unroll
      for (int i = 0; i < VEC; i++) v[i] = tanh_approx(v[i]);
    } else {
      for_vec(activation, [&](::activation a, int i) { v[i] = activation_value(a, v[i]); });
    }
    dropout.apply(out, coord, v);
    if (coord.channel + VEC > out.channels) {
#pragma unroll
      for (int i = 0; i < VEC; i++) v[i] = coord.channel + i < out.channels ? v[i] : 0.f;
    }
    return v;
  }

  __device__ void store(Coord coord, const Vec8 &accumulators, const RawVec8 &bias) const {
    out.store(out.index(coord), apply(coord, accumulators, bias));
  }
  __device__ void store(Coord coord, const Vec8 &accumulators) const {
    store(coord, accumulators, fetch(coord));
  }
};

/* out = a stage's dy, given the gradient at its output; or a running sum of its readers' gradients. */
struct BackwardEpilogue {
  using Fetched = RawVec8;

  Tensor out;
  Array kept; /* the stage's y or z, whichever its activation keeps, shaped like `out` */
  ::activation activation;
  Dropout dropout;
  bool adds; /* `kept` is instead the gradient from the stage's other readers, and there is no activation */

  __host__ __device__ bool reads_kept() const { return adds || activation.kind != ACTIVATION_NONE; }
  bool is_identity() const { return !reads_kept() && dropout.is_identity(); }
  /* One that is. */
  static BackwardEpilogue storing(const Tensor &out) { return adding(out, nullptr); }
  /* out = the gradient + `addend`, unless that is NULL. */
  static BackwardEpilogue adding(const Tensor &out, void *addend) {
    return {out, {addend, out.type}, {ACTIVATION_NONE}, {{}, 0, 1.f}, addend != nullptr};
  }

  __device__ RawVec8 fetch(Coord coord) const {
    return reads_kept() ? kept.fetch(out.index(coord)) : RawVec8{};
  }

  /* The mask is not stored: where it is needed, it is recomputed from the Philox counter. */
  __device__ Vec8 apply(Coord coord, Vec8 gradient, const RawVec8 &fetched) const {
    const Vec8 values = kept.decode(fetched);
    if (activation.kind == ACTIVATION_NONE && adds) gradient += values;
    const float unscale = __fdividef(1.f, dropout.scale);
    Dropout again = dropout;
    for_vec(activation, [&](::activation a, int i) {
      gradient[i] *= activation_slope(a, activation_keeps_input(a) ? values[i] : values[i] * unscale);
      if (activation_masks_dropped(a)) again.threshold = 0;
    });
    again.apply(out, coord, gradient);
    return gradient;
  }

  __device__ void store(Coord coord, const Vec8 &gradient, const RawVec8 &fetched) const {
    out.store(out.index(coord), apply(coord, gradient, fetched));
  }
  __device__ void store(Coord coord, const Vec8 &gradient) const { store(coord, gradient, fetch(coord)); }
};

/* Runs an epilogue as a kernel of its own, on `values` plus `addend` unless that has no data. Both are shaped
 * like the epilogue's output, and may be the same memory. */
dt_status pointwise(const Stream &stream, Array values, const ForwardEpilogue &epilogue, Array addend = {});
dt_status pointwise(const Stream &stream, Array values, const BackwardEpilogue &epilogue);

/* Runs it in place, after a kernel that stored its plain result. */
template <class Epilogue>
dt_status finish(const Stream &stream, const Epilogue &epilogue) {
  return epilogue.is_identity() ? DT_OK : pointwise(stream, epilogue.out, epilogue);
}
