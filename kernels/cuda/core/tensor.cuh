/* NHWC tensors in device memory, with vectorised access: a Vec8 is eight values, which is 16 bytes of bf16
 * and takes one Philox call to drop out.
 *
 * A tensor's type is a value, not a template parameter. The branch on it is uniform and costs nothing beside
 * the memory access, and each kernel is compiled once. */
#pragma once

#include "kernels/cuda/core/device.cuh"

#include <cuda_bf16.h>

enum { VEC = 8 };

struct Vec8 {
  float value[VEC];
  __device__ float &operator[](int i) { return value[i]; }
  __device__ float operator[](int i) const { return value[i]; }
  __device__ void operator+=(const Vec8 &other) {
#pragma unroll
    for (int i = 0; i < VEC; i++) value[i] += other[i];
  }
};

/* A Vec8 as it was loaded. Fetching is apart from decoding so that a thread can have several loads in
 * flight. */
struct RawVec8 {
  uint4 first, second;
};

__device__ inline Vec8 decode_f32(const RawVec8 &raw) {
  return {{__uint_as_float(raw.first.x), __uint_as_float(raw.first.y), __uint_as_float(raw.first.z),
           __uint_as_float(raw.first.w), __uint_as_float(raw.second.x), __uint_as_float(raw.second.y),
           __uint_as_float(raw.second.z), __uint_as_float(raw.second.w)}};
}

__device__ inline RawVec8 encode_f32(const Vec8 &v) {
  return {{__float_as_uint(v[0]), __float_as_uint(v[1]), __float_as_uint(v[2]), __float_as_uint(v[3])},
          {__float_as_uint(v[4]), __float_as_uint(v[5]), __float_as_uint(v[6]), __float_as_uint(v[7])}};
}

__device__ inline Vec8 decode_bf16(uint4 packed) {
  const uint32_t words[] = {packed.x, packed.y, packed.z, packed.w};
  Vec8 v;
#pragma unroll
  for (int i = 0; i < VEC; i++)
    v[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000u : words[i / 2] << 16);
  return v;
}

__device__ inline uint32_t encode_bf16_pair(float low, float high) {
  __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return uint32_t(pair.y) << 16 | pair.x;
}

__device__ inline uint4 encode_bf16(const Vec8 &v) {
  return {encode_bf16_pair(v[0], v[1]), encode_bf16_pair(v[2], v[3]), encode_bf16_pair(v[4], v[5]),
          encode_bf16_pair(v[6], v[7])};
}

/* type_bytes, for the two types that kernels compute in. */
__host__ __device__ constexpr int value_bytes(dt_type type) { return type == DT_BF16 ? 2 : 4; }

/* DT_F32 or DT_BF16 values. A Vec8's index `at` is a multiple of VEC. */
struct Array {
  void *data;
  dt_type type;

  __host__ __device__ void *address(size_t at) const {
    return static_cast<char *>(data) + at * value_bytes(type);
  }
  __host__ __device__ Array from(size_t at) const { return {address(at), type}; }

  __device__ RawVec8 fetch(size_t at) const {
    const uint4 *words = static_cast<const uint4 *>(address(at));
    return {words[0], type == DT_F32 ? words[1] : uint4{}};
  }
  __device__ Vec8 decode(const RawVec8 &raw) const {
    return type == DT_BF16 ? decode_bf16(raw.first) : decode_f32(raw);
  }
  __device__ Vec8 load(size_t at) const { return decode(fetch(at)); }
  __device__ void store(size_t at, const Vec8 &v) const {
    uint4 *words = static_cast<uint4 *>(address(at));
    if (type == DT_BF16) {
      words[0] = encode_bf16(v);
    } else {
      RawVec8 raw = encode_f32(v);
      words[0] = raw.first;
      words[1] = raw.second;
    }
  }

  /* The same, for global memory that has not just been read. A thread stores 16 bytes at a time, half of an
   * fp32 Vec8's sector, and L2 takes whole sectors much faster. So two neighbouring lanes that come here
   * together swap halves by shuffle, and fill first one's sector and then the other's. */
  __device__ void store_full_sectors(size_t at, const Vec8 &v) const {
    if (type == DT_BF16) return store(at, v);
    const unsigned lanes = __activemask(), odd = threadIdx.x % 2;
    auto shuffle = [&](auto value) { return __shfl_xor_sync(lanes, value, 1); };
    const RawVec8 raw = encode_f32(v);
    const uint4 given = odd ? raw.first : raw.second;
    const uint4 taken = {shuffle(given.x), shuffle(given.y), shuffle(given.z), shuffle(given.w)};
    uint4 *mine = static_cast<uint4 *>(address(at));
    uint4 *theirs = static_cast<uint4 *>(address(shuffle(at)));
    if (!(lanes >> (threadIdx.x % 32 ^ 1) & 1)) return store(at, v);
    *(odd ? theirs + 1 : mine) = odd ? taken : raw.first;
    *(odd ? mine + 1 : theirs) = odd ? raw.second : taken;
  }

  __device__ float load_one(size_t at) const {
    return type == DT_BF16 ? __bfloat162float(static_cast<const __nv_bfloat16 *>(data)[at])
                           : static_cast<const float *>(data)[at];
  }
  __device__ void store_one(size_t at, float value) const {
    if (type == DT_BF16)
      static_cast<__nv_bfloat16 *>(data)[at] = __float2bfloat16_rn(value);
    else
      static_cast<float *>(data)[at] = value;
  }
};

/* Tensor cores need 16-byte rows, and wide flat rows are read fastest as whole 128-byte lines. */
inline int padded_channels(shape s) {
  bool wide_and_flat = s.height * s.width == 1 && s.channels > 64;
  return round_up(s.channels, wide_and_flat ? 64 : int(VEC));
}

/* Where a Vec8 of a tensor starts. */
struct Coord {
  int row, pixel, channel;
};

/* [rows][pixels][channel_pitch]. Channels from `channels` up are padding, and always zero. */
struct Tensor : Array {
  int rows, pixels, channels, channel_pitch;

  __host__ __device__ int pitch() const { return pixels * channel_pitch; }
  __host__ __device__ size_t size() const { return size_t(rows) * pitch(); }
  __device__ size_t index(Coord p) const {
    return size_t(p.row) * pitch() + (p.pixel * channel_pitch + p.channel);
  }

  __device__ Coord coord(int row, int column) const {
    int pixel = pixels == 1 ? 0 : column / channel_pitch;
    return {row, pixel, column - pixel * channel_pitch};
  }
  /* The coordinate of the n-th Vec8. */
  __device__ Coord coord(size_t vec) const {
    unsigned in_row = pitch() / VEC;
    int row = int(vec >> 32 ? vec / in_row : unsigned(vec) / in_row);
    return coord(row, int(vec - size_t(row) * in_row) * VEC);
  }

  /* `count` rows from `first`, which may lie before this tensor's own. */
  __host__ __device__ Tensor slice(int first, int count) const {
    return {from(size_t(int64_t(first) * pitch())), count, pixels, channels, channel_pitch};
  }

  /* The same values, with a row for each frame of a sequence. */
  Tensor by_frame(int frames) const {
    return {{data, type}, rows * frames, pixels / frames, channels, channel_pitch};
  }
};

/* `rows` rows of a shape, without memory. */
inline Tensor shaped(shape s, int rows, dt_type type) {
  return {{nullptr, type}, rows, s.height * s.width, s.channels, padded_channels(s)};
}

/* Asks for `bytes` (a multiple of 16) to be brought into L2. A hint: safe before await_previous_kernel. */
__device__ inline void prefetch_to_l2(const void *address, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

/* Every lane gets the sum over the warp, added in a fixed order. */
template <class Number>
__device__ Number warp_sum(Number value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

/* Every thread gets the sum over a block of THREADS, added in a fixed order. */
template <int THREADS = BLOCK_THREADS, class Number>
__device__ Number block_sum(Number value) {
  __shared__ Number of_warp[THREADS / 32];
  value = warp_sum(value);
  __syncthreads(); /* an earlier call may still be reading */
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  Number sum = 0;
  for (Number partial : of_warp) sum += partial;
  return sum;
}
