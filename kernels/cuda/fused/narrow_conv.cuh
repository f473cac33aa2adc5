/* Convolutions of at most 64 channels in bf16, plain or transposed, as implicit GEMMs by mma.sync.
 *
 * These are bound by memory, and would fill a small part of hopper/'s tiles. So nothing of an image passes
 * through shared memory: a lane's 16-byte load, one Vec8 of one tap, is its fragment (core/mma.cuh), and L1
 * serves the taps' overlap. A warp works alone, on 32 pixels by one or two *groups* of 32 channels by a
 * *step* of four such Vec8s. */
#pragma once

#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/hopper/patch.cuh"

namespace narrow {

enum { SIDE = 32, WARPS = BLOCK_THREADS / 32, BLOCKS_PER_SM = 2 };

/* The GEMM's gathered operand: a convolution's pixels by the taps' Vec8s of `source`. */
struct Gathered {
  Im2colMap<false> map;
  Tensor source;
  FastDivmod tap_vecs, window_width;
  int steps;

  Gathered(const WindowGeometry &geometry, const Tensor &source)
      : map(geometry, source.rows), source(source), tap_vecs(source.channel_pitch / VEC),
        window_width(geometry.x.size), steps(divide_up(geometry.taps() * source.channel_pitch, int(SIDE))) {}

  /* A lane's Vec8 of a step: its shift counts Vec8s. Past the last tap, no anchor has its mask. */
  __device__ Tap column(int step) const {
    const auto [index, vec] = tap_vecs.divmod(4 * step + threadIdx.x % 4);
    const auto [down, across] = window_width.divmod(index);
    if (down >= map.geometry.y.size) return {0, ~0u};
    const Tap tap = map.tap(down, across);
    return {tap.shift * tap_vecs.value + vec, tap.mask};
  }

  /* Those of a lane's pixels, first + g + 8 i, and likewise in Vec8s. */
  __device__ void find_anchors(int first, Anchor (&anchors)[4]) const {
    const Anchor own = map.anchor(first + threadIdx.x % 32);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int lane = threadIdx.x % 32 / 4 + 8 * i;
      anchors[i] = {__shfl_sync(~0u, own.pixel, lane) * tap_vecs.value, __shfl_sync(~0u, own.mask, lane)};
    }
  }

  __host__ __device__ int tiles() const { return divide_up<int>(map.targets, SIDE); }

  __device__ uint4 load(Anchor anchor, Tap tap) const {
    return (anchor.mask & tap.mask) == tap.mask
               ? static_cast<const uint4 *>(source.data)[anchor.pixel + tap.shift]
               : uint4{};
  }
};

/* A tensor in as many equal slices as there are tiles. A tile reads near its own slice, and the grid works on
 * neighbouring tiles. So to prefetch the slices of its next round hides DRAM's latency. */
struct Slices {
  const uint4 *vecs;
  int count, each;

  Slices(const Tensor &tensor, int tiles)
      : vecs(static_cast<const uint4 *>(tensor.data)), count(int(tensor.size() / VEC)),
        each(divide_up(count, tiles)) {}

  __device__ void prefetch(int tile) const {
    const int64_t first = int64_t(tile) * each;
    if (threadIdx.x % 32 == 0 && first < count)
      prefetch_to_l2(vecs + first, min(each, count - int(first)) * sizeof(uint4));
  }
};

/* narrow_wgrad.cu: fills split_k with the partials of dw = dy' im2col(x). */
dt_status wgrad_partials(const Stream &stream, const Gathered &x, const Tensor &dy, const WeightLayout &place,
                         const SplitK &split_k);

} // namespace narrow
