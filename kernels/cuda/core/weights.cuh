/* How weights and the optimiser's moments are stored. A small bunch is bound by this traffic, so no byte of
 * it is spare. All are indexed by the offsets of kernels/placement.h. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

/* Where a stage's parameters lie: a matrix of `rows` by `pitch`, and then a bias for each row. */
struct WeightLayout {
  size_t weights, biases, end; /* without biases, they end where those would start */
  int rows, pitch, channel_pitch;

  /* Of a wgrad kernel's result, which has the biases' gradient in any case. */
  int size() const { return rows * (pitch + 1); }
};

/* The fp32 master weights. In bf16 each is held as its nearest bf16, which the GEMMs read, plus the signed
 * 16 bits that make it exact again. So an update writes no separate copy for the GEMMs. */
struct Weights {
  Array operand;    /* what GEMMs read */
  uint4 *remainder; /* NULL where the operand is fp32 */

  /* Only an update wants the remainder, so it is streamed as the moments are. With `streams` so is the
   * operand. */
  __device__ RawVec8 fetch(size_t at, bool streams = false) const {
    const uint4 *words = static_cast<const uint4 *>(operand.address(at));
    return {streams ? __ldcs(words) : *words, __ldcs(remainder ? remainder + at / VEC : words + 1)};
  }

  __device__ Vec8 decode(const RawVec8 &raw) const {
    if (!remainder) return decode_f32(raw);
    const uint32_t words[] = {raw.second.x, raw.second.y, raw.second.z, raw.second.w};
    Vec8 v = decode_bf16(raw.first);
#pragma unroll
    for (int i = 0; i < VEC; i++)
      v[i] = __int_as_float(__float_as_int(v[i]) + int16_t(words[i / 2] >> i % 2 * 16));
    return v;
  }

  __device__ Vec8 load(size_t at) const { return decode(fetch(at)); }

  __device__ float load_one(size_t at) const {
    int rest = remainder ? reinterpret_cast<const int16_t *>(remainder)[at] : 0;
    return __int_as_float(__float_as_int(operand.load_one(at)) + rest);
  }

  /* Its high half is the nearest bf16. */
  __device__ static uint32_t rounded(float value) { return __float_as_uint(value) + 0x8000; }

  __device__ void store(size_t at, const Vec8 &v, bool streams = false) const {
    if (!remainder) return operand.store(at, v);
    uint32_t high[VEC / 2], low[VEC / 2];
#pragma unroll
    for (int i = 0; i < VEC / 2; i++) {
      high[i] = __byte_perm(rounded(v[2 * i]), rounded(v[2 * i + 1]), 0x7632);
      low[i] = __byte_perm(__float_as_uint(v[2 * i]), __float_as_uint(v[2 * i + 1]), 0x5410);
    }
    uint4 *const words = static_cast<uint4 *>(operand.address(at));
    if (streams)
      __stcs(words, uint4{high[0], high[1], high[2], high[3]});
    else
      *words = {high[0], high[1], high[2], high[3]};
    __stcs(remainder + at / VEC, uint4{low[0], low[1], low[2], low[3]});
  }

  __device__ void store_one(size_t at, float value) const {
    if (!remainder) return operand.store_one(at, value);
    static_cast<uint16_t *>(operand.data)[at] = rounded(value) >> 16;
    reinterpret_cast<uint16_t *>(remainder)[at] = __float_as_uint(value);
  }
};

/* One fp32 value a parameter, touched once a step and so streamed (__ldcs, __stcs) lest it evict the weights
 * from L2.
 *
 * In each run of 64 values the Vec8s' first halves come before their second halves. A warp's 16-byte
 * accesses then fill whole sectors, where in plain order each would touch half of every sector. */
struct Moments {
  enum { RUN = 64 };
  uint4 *words; /* NULL where the optimiser keeps none */

  /* Those of a bucket's own parameters, indexed as its weights are. */
  Moments of(const bucket &b) const { return {words ? words - (b.own.first - b.moments) / 4 : nullptr}; }

  __device__ uint4 *address(size_t at) const { return words + at / RUN * (RUN / 4) + at % RUN / VEC; }
  __device__ RawVec8 fetch(size_t at) const {
    return words ? RawVec8{__ldcs(address(at)), __ldcs(address(at) + RUN / VEC)} : RawVec8{};
  }
  __device__ Vec8 load(size_t at) const { return decode_f32(fetch(at)); }
  __device__ void store(size_t at, const Vec8 &v) const {
    RawVec8 raw = encode_f32(v);
    __stcs(address(at), raw.first);
    __stcs(address(at) + RUN / VEC, raw.second);
  }
};
