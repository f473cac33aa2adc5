/* How weights and the optimiser's moments are stored. A small bunch is bound by this traffic, so no byte of
 * it is spare. All are indexed by the offsets of kernels/placement.h. */
#pragma once

#include "kernels/cuda/tensor.cuh"

/* The fp32 master weights. In bf16 each is held as its nearest bf16, which the products read, plus the signed
 * 16 bits that make it exact again. So an update writes no separate copy for the products. */
struct Weights {
  Array operand;    /* what products multiply by */
  uint4 *remainder; /* NULL where the operand is fp32 */

  __device__ Raw fetch(size_t at) const {
    const uint4 *words = static_cast<const uint4 *>(operand.address(at));
    return {words[0], __ldcs(remainder ? remainder + at / OCTET : words + 1)};
  }

  __device__ Octet decode(const Raw &raw) const {
    if (!remainder) return decode_f32(raw);
    const uint32_t words[] = {raw.second.x, raw.second.y, raw.second.z, raw.second.w};
    Octet v = decode_bf16(raw.first);
#pragma unroll
    for (int i = 0; i < OCTET; i++)
      v[i] = __int_as_float(__float_as_int(v[i]) + int16_t(words[i / 2] >> i % 2 * 16));
    return v;
  }

  __device__ Octet load(size_t at) const { return decode(fetch(at)); }

  __device__ float load_one(size_t at) const {
    int rest = remainder ? reinterpret_cast<const int16_t *>(remainder)[at] : 0;
    return __int_as_float(__float_as_int(operand.load_one(at)) + rest);
  }

  __device__ void store(size_t at, const Octet &v) const {
    if (!remainder) return operand.store(at, v);
    uint32_t high[OCTET / 2], low[OCTET / 2];
#pragma unroll
    for (int i = 0; i < OCTET / 2; i++) {
      uint32_t even = __float_as_uint(v[2 * i]), odd = __float_as_uint(v[2 * i + 1]);
      high[i] = __byte_perm(even + 0x8000, odd + 0x8000, 0x7632);
      low[i] = __byte_perm(even, odd, 0x5410);
    }
    *static_cast<uint4 *>(operand.address(at)) = {high[0], high[1], high[2], high[3]};
    __stcs(remainder + at / OCTET, uint4{low[0], low[1], low[2], low[3]});
  }
};

/* One fp32 value a parameter, touched once a step and so kept from crowding the weights out of L2.
 *
 * In each run of 64 values the octets' first halves come before their second halves. A warp's 16-byte
 * accesses then fill whole sectors, where in plain order each would touch half of every sector. */
struct Moments {
  enum { RUN = 64 };
  uint4 *words; /* NULL where the optimiser keeps none */

  __device__ uint4 *address(size_t at) const { return words + at / RUN * (RUN / 4) + at % RUN / OCTET; }
  __device__ Raw fetch(size_t at) const {
    return words ? Raw{__ldcs(address(at)), __ldcs(address(at) + RUN / OCTET)} : Raw{};
  }
  __device__ Octet load(size_t at) const { return decode_f32(fetch(at)); }
  __device__ void store(size_t at, const Octet &v) const {
    Raw raw = encode_f32(v);
    __stcs(address(at), raw.first);
    __stcs(address(at) + RUN / OCTET, raw.second);
  }
};
