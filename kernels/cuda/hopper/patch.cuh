/* The im2col addressing that the implicit GEMM kernels share: which source pixel each filter tap of a target
 * pixel reads, and where that lies in shared memory. The source is x in forward and wgrad, and dy in
 * dgrad. */
#pragma once

#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/hopper/tensor_map.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

enum {
  MAX_CONSUMER_WARPGROUPS = 3, /* with the producer's, each thread starts with 128 registers */
  MAX_THREADS = (MAX_CONSUMER_WARPGROUPS + 1) * WARPGROUP_THREADS,
  MAX_SLOTS = 16,
  X_MASK_SHIFT = 16, /* a tap mask has a bit for each filter row and, from here, each column */
};

/* A target pixel's base offset and predicate mask. It reads source pixel anchor.pixel + tap.shift if its mask
 * has both of the tap's bits, and else zero padding. */
struct alignas(8) Anchor {
  int pixel;
  uint32_t mask;
};

struct Tap {
  int shift;
  uint32_t mask;
};

template <bool DGRAD>
struct Im2colMap {
  WindowGeometry geometry;
  FastDivmod pixels, width; /* of a target image */
  int targets;              /* pixels over all rows */
  bool is_pointwise;        /* 1x1, stride 1, no padding, equal extents: im2col is the identity */

  Im2colMap(const WindowGeometry &geometry, int rows)
      : geometry(geometry), pixels(target(geometry.y) * target(geometry.x)), width(target(geometry.x)),
        targets(rows * pixels.value), is_pointwise(is_identity(geometry.y) && is_identity(geometry.x)) {}

  __device__ Anchor anchor(int pixel) const {
    if (is_pointwise) return {pixel, pixel < targets ? tap(0, 0).mask : 0};
    const auto [row, within] = pixels.divmod(pixel);
    const auto [y, x] = width.divmod(within);
    const uint32_t mask = tap_mask(geometry.y, y) | tap_mask(geometry.x, x) << X_MASK_SHIFT;
    return {(row * source(geometry.y) + start(geometry.y, y)) * source(geometry.x) + start(geometry.x, x),
            pixel < targets ? mask : 0};
  }

  __device__ Tap tap(int tap_y, int tap_x) const {
    const int shift =
        DGRAD ? -(geometry.y.stride.divide(tap_y) * geometry.x.out + geometry.x.stride.divide(tap_x))
              : tap_y * geometry.x.in + tap_x;
    return {shift, 1u << tap_y | 1u << (X_MASK_SHIFT + tap_x)};
  }

  /* The patch of targets first .. last: the source pixels that they read, halo included. */
  __host__ __device__ Span patch(int first, int last) const {
    if (is_pointwise) return {first, last + 1};
    auto edge = [&](int pixel, bool upper) {
      const auto [row, within] = pixels.divmod(pixel);
      const Span lines = reached(geometry.y, width.divide(within));
      return (row * source(geometry.y) + min(max(upper ? lines.first : lines.end, 0), source(geometry.y))) *
             source(geometry.x);
    };
    return {edge(first, true), edge(last, false)};
  }

  /* The most bytes that the patch of `count` consecutive targets can take. */
  size_t patch_bytes(int count) const {
    int largest = 1;
    for (int line_end = width.value - 1; line_end < pixels.value; line_end += width.value) {
      const Span span = patch(line_end, line_end + count - 1);
      largest = max(largest, span.end - span.first);
    }
    return size_t(divide_up<int>(largest, BOX)) * BOX_BYTES;
  }

private:
  static bool is_identity(const Axis &axis) {
    return axis.size == 1 && axis.stride.value == 1 && axis.pad == 0 && axis.in == axis.out;
  }
  __host__ __device__ static int target(const Axis &axis) { return DGRAD ? axis.in : axis.out; }
  __host__ __device__ static int source(const Axis &axis) { return DGRAD ? axis.out : axis.in; }
  __host__ __device__ static Span reached(const Axis &axis, int at) {
    return DGRAD ? axis.windows(at) : axis.cells(at);
  }

  /* The source of the first tap, inside the image or not. */
  __device__ static int start(const Axis &axis, int at) {
    return DGRAD ? axis.stride.divide(at + axis.pad) : axis.origin(at);
  }

  __device__ static uint32_t tap_mask(const Axis &axis, int at) {
    const Span span = reached(axis, at);
    if (!DGRAD)
      return span.first < span.end ? ((1u << (span.end - span.first)) - 1) << (span.first - axis.origin(at))
                                   : 0;
    uint32_t mask = 0;
#pragma unroll 1
    for (int output = span.first; output < span.end; output++) mask |= 1u << (at - axis.origin(output));
    return mask;
  }
};

/* The dynamic shared memory that a block may fill with TMA boxes, after alignment. */
inline size_t smem_budget(const Device &device, size_t static_bytes) {
  return device.shared_bytes - static_bytes - SWIZZLE_BYTES;
}

/* The TMA descriptor of an NHWC tensor, as an [N H W][C] matrix. */
inline dt_status make_pixel_tensor_map(CUtensorMap *map, const Tensor &tensor) {
  return make_tensor_map(map, {tensor, tensor.channel_pitch}, tensor.rows * tensor.pixels,
                         tensor.channel_pitch);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The full and empty mbarriers of a producer-consumer pipeline's slots. */
struct SlotBarriers {
  Mbarrier full[MAX_SLOTS], empty[MAX_SLOTS];

  /* By one warp. A slot is full when its `arrivals` and its transaction bytes have come. */
  __device__ void init(unsigned arrivals, unsigned releases) {
    if (const int slot = threadIdx.x % 32; slot < MAX_SLOTS) {
      full[slot].init(arrivals);
      empty[slot].init(releases);
    }
    fence_mbarrier_init();
  }

  /* One arrival for a warp whose lanes read the slot together, by ldmatrix or wgmma. */
  __device__ void release(int slot) {
    if (threadIdx.x % 32 == 0) empty[slot].arrive();
  }
};

/* Loads 128 bytes of channels for each pixel of a patch, and expects `more_bytes` on the same mbarrier. */
__device__ inline void tma_load_patch(char *to, const CUtensorMap &sources, int channel, Span patch,
                                      Mbarrier &full, int more_bytes = 0) {
  const int boxes = divide_up<int>(max(patch.end - patch.first, 0), BOX);
  full.arrive_expect_tx(boxes * BOX_BYTES + more_bytes);
  for (int box = 0; box < boxes; box++)
    tma_load(to + box * BOX_BYTES, sources, channel, patch.first + box * BOX, full);
}

/* The shared address of a `byte` in the line that a tap reads; anchor.pixel counts from the patch's start.
 * Padding is read from the line `zeros`, in the banks that its pixel would have, to avoid bank conflicts. */
__device__ inline uint32_t patch_address(uint32_t patch, uint32_t zeros, Anchor anchor, Tap tap, int byte) {
  const int pixel = anchor.pixel + tap.shift;
  const uint32_t line = (anchor.mask & tap.mask) == tap.mask ? patch + pixel * LINE_BYTES : zeros;
  return line + swizzled(pixel, byte);
}

#endif
