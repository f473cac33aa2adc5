/* What the kernels of implicit.cuh share: which source pixel each tap of a target pixel reads, and where that
 * lies in shared memory. Forward, the source is the convolution's input; BACKWARD, it is its output. */
#pragma once

#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/hopper/gemm.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

enum {
  MOST_WARPGROUPS = 3, /* that multiply. With one more to copy, each thread starts with 128 registers */
  MOST_THREADS = (MOST_WARPGROUPS + 1) * WARPGROUP_THREADS,
  MOST_SLOTS = 16,
  ACROSS_BITS = 16, /* a set of taps has a bit for each line of the window and, from here, for each column */
};

/* A target pixel reads source pixel anchor.pixel + tap.shift if it has all of the tap's bits, and else 0. */
struct alignas(8) Anchor {
  int pixel;
  uint32_t bits;
};

struct Tap {
  int shift;
  uint32_t bits;
};

template <bool BACKWARD>
struct Reach {
  Sweep sweep;
  Divisor pixels, width; /* of a target image */
  int targets;           /* pixels over all rows */
  bool in_place;         /* each target reads its own pixel alone, and there is nothing to work out */

  Reach(const Sweep &sweep, int rows)
      : sweep(sweep), pixels(target(sweep.y) * target(sweep.x)), width(target(sweep.x)),
        targets(rows * pixels.value), in_place(stays(sweep.y) && stays(sweep.x)) {}

  __device__ Anchor anchor(int pixel) const {
    if (in_place) return {pixel, pixel < targets ? tap(0, 0).bits : 0};
    const auto [row, within] = pixels.split(pixel);
    const auto [y, x] = width.split(within);
    const uint32_t bits = taps_inside(sweep.y, y) | taps_inside(sweep.x, x) << ACROSS_BITS;
    return {(row * source(sweep.y) + start(sweep.y, y)) * source(sweep.x) + start(sweep.x, x),
            pixel < targets ? bits : 0};
  }

  __device__ Tap tap(int down, int across) const {
    const int shift = BACKWARD ? -(sweep.y.stride.divide(down) * sweep.x.out + sweep.x.stride.divide(across))
                               : down * sweep.x.in + across;
    return {shift, 1u << down | 1u << (ACROSS_BITS + across)};
  }

  /* The source pixels that targets first .. last read. */
  __host__ __device__ Span patch(int first, int last) const {
    if (in_place) return {first, last + 1};
    auto edge = [&](int pixel, bool upper) {
      const auto [row, within] = pixels.split(pixel);
      const Span lines = reached(sweep.y, width.divide(within));
      return (row * source(sweep.y) + min(max(upper ? lines.first : lines.end, 0), source(sweep.y))) *
             source(sweep.x);
    };
    return {edge(first, true), edge(last, false)};
  }

  /* The bytes that the patch of any `count` targets in a run may take. */
  size_t patch_bytes(int count) const {
    int most = 1;
    for (int line_end = width.value - 1; line_end < pixels.value; line_end += width.value) {
      const Span span = patch(line_end, line_end + count - 1);
      most = max(most, span.end - span.first);
    }
    return size_t(divide_up<int>(most, BOX)) * BOX_BYTES;
  }

private:
  static bool stays(const Axis &axis) { return axis.size == 1 && axis.stride.value == 1 && axis.pad == 0; }
  __host__ __device__ static int target(const Axis &axis) { return BACKWARD ? axis.in : axis.out; }
  __host__ __device__ static int source(const Axis &axis) { return BACKWARD ? axis.out : axis.in; }
  __host__ __device__ static Span reached(const Axis &axis, int at) {
    return BACKWARD ? axis.windows(at) : axis.cells(at);
  }

  /* The source of the first tap, inside the image or not. */
  __device__ static int start(const Axis &axis, int at) {
    return BACKWARD ? axis.stride.divide(at + axis.pad) : axis.origin(at);
  }

  __device__ static uint32_t taps_inside(const Axis &axis, int at) {
    const Span span = reached(axis, at);
    if (!BACKWARD)
      return span.first < span.end ? ((1u << (span.end - span.first)) - 1) << (span.first - axis.origin(at))
                                   : 0;
    uint32_t bits = 0;
#pragma unroll 1
    for (int output = span.first; output < span.end; output++) bits |= 1u << (at - axis.origin(output));
    return bits;
  }
};

/* The dynamic shared memory that a block may fill with boxes, once they are aligned. */
inline size_t room_for_boxes(const Device &device, size_t static_bytes) {
  return device.shared_bytes - static_bytes - SWIZZLE_BYTES;
}

/* Describes a tensor to the copy engine as a matrix with a row for each pixel. */
inline dt_status map_pixels(CUtensorMap *map, const Tensor &tensor) {
  return map_matrix(map, {tensor, tensor.channel_pitch}, tensor.rows * tensor.pixels, tensor.channel_pitch);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Slots that some warps fill and the others use, in turn. */
struct Slots {
  Barrier landed[MOST_SLOTS], used[MOST_SLOTS];

  /* By one warp. A slot has landed when its `arrivals` and its bytes have come. */
  __device__ void init(unsigned arrivals, unsigned using_warps) {
    if (const int slot = threadIdx.x % 32; slot < MOST_SLOTS) {
      landed[slot].init(arrivals);
      used[slot].init(using_warps);
    }
    publish_barriers();
  }

  __device__ void release(int slot) {
    if (threadIdx.x % 32 == 0) used[slot].arrive();
  }
};

/* Copies a line's channels of a patch, and announces `more_bytes` beside them. */
__device__ inline void copy_patch(char *to, const CUtensorMap &sources, int channel, Span patch,
                                  Barrier &landed, int more_bytes = 0) {
  const int boxes = divide_up<int>(max(patch.end - patch.first, 0), BOX);
  landed.arrive_expecting(boxes * BOX_BYTES + more_bytes);
  for (int box = 0; box < boxes; box++)
    copy_box(to + box * BOX_BYTES, sources, channel, patch.first + box * BOX, landed);
}

/* The shared address of a `byte` in the line that a tap reads; anchor.pixel counts from the patch's start.
 * The padding is read from the line `blank`, in the banks that its pixel would have, so that it meets no
 * neighbour's. */
__device__ inline uint32_t patch_address(uint32_t patch, uint32_t blank, Anchor anchor, Tap tap, int byte) {
  const int pixel = anchor.pixel + tap.shift;
  const uint32_t line = (anchor.bits & tap.bits) == tap.bits ? patch + pixel * LINE_BYTES : blank;
  return line + swizzled(pixel, byte);
}

#endif
