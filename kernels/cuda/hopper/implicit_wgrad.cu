/* Convolution wgrad as a warp-specialised implicit GEMM with global split-K: acc[tap, input channel][output
 * channel] = im2col(x)^T dy, where K is the output's pixels.
 *
 * A warp owns one to three warp tiles, each 16 input channels of one tap by 64 output channels. With three, a
 * block holds a whole 3x3 filter. A block's warp tiles share a patch of 64 channels, which in tf32 is two
 * planes of 32, and its mainloop takes TILE_K pixels at a time. */
#include "kernels/cuda/hopper/implicit_gemm.cuh"

#include "kernels/cuda/hopper/patch.cuh"

#include <algorithm>

namespace {

enum { MAX_WARP_TILES = 3, TILE_K = 2 * BOX, MAX_PIPE_STAGES = 5 };
enum { STATIC_BYTES = 1024 + MAX_PIPE_STAGES * TILE_K * sizeof(Anchor) };

__host__ __device__ constexpr int dy_bytes(dt_type type) { return TILE_K * BOX * value_bytes(type); }

/* blockIdx.x is a group of warp tiles and a box of input channels, y a box of output channels, and z a split
 * of K. */
struct Params {
  Im2colMap<false> map;
  int in_channels, out_channels;
  int warp_tiles_per_tap, groups, warpgroups, warp_tiles; /* the last for each warp */
  int k_tiles, splits;
  int blocks_per_sm; /* a lone warpgroup could not keep an SM busy */
  int planes, plane_bytes;
  int slots, slot_bytes; /* a pipeline slot holds a k-tile of dy and then the patch's planes */

  dim3 blocks() const {
    return dim3(groups * divide_up<int>(in_channels, BOX), divide_up<int>(out_channels, BOX), splits);
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct SharedStorage {
  alignas(LINE_BYTES) uint32_t zeros[32], ones[32];
  SlotBarriers slots;
  Anchor anchors[MAX_PIPE_STAGES][TILE_K];
};

__device__ Span k_tiles_of_block(const Params &params) {
  return {int(size_t(params.k_tiles) * blockIdx.z / gridDim.z),
          int(size_t(params.k_tiles) * (blockIdx.z + 1) / gridDim.z)};
}

/* By the producer warpgroup, which computes a k-tile's anchors while its TMA loads are in flight. */
template <dt_type TYPE>
__device__ void producer_mainloop(const Params &params, const CUtensorMap &x_map, const CUtensorMap &dy_map,
                                  SharedStorage &shared, char *boxes) {
  static_assert(TILE_K == WARPGROUP_THREADS, "a thread for each anchor");
  const int thread = threadIdx.x % TILE_K, in_channel = blockIdx.x / params.groups * BOX;
  const Span k_tiles = k_tiles_of_block(params);
  PipelineState pipe;
  for (int first = k_tiles.first * TILE_K; first < k_tiles.end * TILE_K;
       first += TILE_K, pipe.advance(params.slots)) {
    const Span patch = params.map.patch(first, min(first + TILE_K, params.map.targets) - 1);
    char *slot = boxes + pipe.stage * params.slot_bytes;
    Mbarrier &full = shared.slots.full[pipe.stage];
    shared.slots.empty[pipe.stage].wait(pipe.phase ^ 1);
    if (thread == 0) {
      constexpr int LINE = line_values(TYPE);
      for (int plane = 0; plane < (TYPE == DT_BF16 ? 1 : params.planes); plane++)
        tma_load_patch(slot + dy_bytes(TYPE) + plane * params.plane_bytes, x_map, in_channel + plane * LINE,
                       patch, full, plane == 0 ? dy_bytes(TYPE) : 0);
      for (int box = 0; box < TILE_K / LINE; box++) {
        const int pixel = first + box * LINE, out = blockIdx.y * BOX;
        tma_load(slot + box * BOX_BYTES, dy_map, TYPE == DT_BF16 ? out : pixel, TYPE == DT_BF16 ? pixel : out,
                 full);
      }
    }
    const Anchor anchor = params.map.anchor(first + thread);
    shared.anchors[pipe.stage][thread] = {anchor.pixel - patch.first, anchor.mask};
    full.arrive();
  }
}

struct WarpTile {
  int tap_index; /* at or past the filter's tap count, the warp tile is idle */
  Tap tap;
  int channel;            /* in the patch: that of this lane's first accumulators */
  int plane_offset, byte; /* where this lane reads its pixels */
};

/* The channels between a lane's two rows of accumulators. */
template <dt_type TYPE>
constexpr int CHANNEL_STEP = TYPE == DT_BF16 ? 8 : 1;

template <dt_type TYPE>
__device__ WarpTile warp_tile_at(const Params &params, int which) {
  const WindowGeometry &geometry = params.map.geometry;
  const int index =
      (blockIdx.x % params.groups * params.warpgroups * 4 + uniform_warp()) * params.warp_tiles + which;
  const int tap_index = index / params.warp_tiles_per_tap, within = index % params.warp_tiles_per_tap,
            lane = threadIdx.x % 32;
  const Tap tap = tap_index < geometry.taps()
                      ? params.map.tap(tap_index / geometry.x.size, tap_index % geometry.x.size)
                      : Tap{0, ~0u};
  if (TYPE == DT_BF16)
    return {tap_index, tap, within * WARP_ROWS + lane / 4, 0, within * SLICE_BYTES + lane / 8 % 2 * 16};
  const int plane = within / 2, pair = pair_in_line(within % 2);
  return {tap_index, tap, plane * line_values(TYPE) + pair, plane * params.plane_bytes,
          pair * value_bytes(TYPE)};
}

/* The anchors that a lane needs to load a slice of pixels. */
template <dt_type TYPE>
struct Slice {
  static constexpr int PIXELS = line_values(TYPE) / LINE_SLICES;
  Anchor early, late;

  __device__ static Slice from(const Anchor *anchors) {
    const int lane = threadIdx.x % 32;
    if (TYPE == DT_BF16) return {anchors[lane / 16 * 8 + lane % 8]};
    return {anchors[lane % 4], anchors[lane % 4 + 4]};
  }

  __device__ Fragment load(const WarpTile &warp_tile, uint32_t patch, uint32_t zeros) const {
    auto address = [&](Anchor anchor) {
      return patch_address(patch + warp_tile.plane_offset, zeros, anchor, warp_tile.tap, warp_tile.byte);
    };
    return TYPE == DT_BF16 ? load_fragment<true>(address(early))
                           : load_fragment_by_pairs(address(early), address(late));
  }

  /* The descriptor of dy's k-slice that starts at a k-tile's `pixel`. */
  __device__ static uint64_t dy(const char *slot, int pixel) {
    constexpr unsigned LINE = line_values(TYPE);
    if (TYPE == DT_BF16) return smem_descriptor<true>(slot + pixel * LINE_BYTES, 0);
    return smem_descriptor<false>(slot + pixel / LINE * BOX_BYTES, pixel % LINE / PIXELS);
  }
};

/* The MMAs of one k-tile, as many k-slices at a time as there are registers for. Other warpgroups hide its
 * fragment loads. */
template <dt_type TYPE, int WARP_TILES>
__device__ void mma_k_tile(const WarpTile (&warp_tiles)[WARP_TILES], const Anchor *anchors, const char *slot,
                           uint32_t zeros, float (&acc)[WARP_TILES][32]) {
  constexpr int SLICES = WARP_TILES == MAX_WARP_TILES ? 2 : 4, PIXELS = Slice<TYPE>::PIXELS;
  const uint32_t patch = shared_address(slot + dy_bytes(TYPE));
#pragma unroll 1
  for (int first = 0; first < TILE_K; first += SLICES * PIXELS) {
    Slice<TYPE> slices[SLICES];
    Fragment operand[SLICES][WARP_TILES];
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      slices[slice] = Slice<TYPE>::from(anchors + first + slice * PIXELS);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
      for (int i = 0; i < WARP_TILES; i++)
        operand[slice][i] = slices[slice].load(warp_tiles[i], patch, zeros);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
      for (int i = 0; i < WARP_TILES; i++)
        wgmma<TYPE, TYPE == DT_BF16>(acc[i], operand[slice][i],
                                     Slice<TYPE>::dy(slot, first + slice * PIXELS));
    wgmma_commit();
    wgmma_wait<0>();
  }
}

template <dt_type TYPE>
__device__ void reduce_dy(const char *slot, const void *ones, float (&acc)[4]) {
  wgmma_fence();
#pragma unroll
  for (int pixel = 0; pixel < TILE_K; pixel += Slice<TYPE>::PIXELS)
    wgmma_row_sums<TYPE, TYPE == DT_BF16>(acc, Slice<TYPE>::dy(slot, pixel), ones);
  wgmma_commit();
  wgmma_wait<0>();
}

template <dt_type TYPE>
__device__ void store_warp_tile(const Params &params, const WarpTile &warp_tile, const float (&acc)[32],
                                float *partial) {
  const int taps = params.map.geometry.taps(), pitch = taps * params.in_channels;
  const int in = blockIdx.x / params.groups * BOX + warp_tile.channel,
            out = blockIdx.y * BOX + threadIdx.x % 4 * 2;
  if (warp_tile.tap_index >= taps) return;
  float *corner = partial + warp_tile.tap_index * params.in_channels;
#pragma unroll
  for (int i = 0; i < 32; i++) {
    const int column = in + i % 4 / 2 * CHANNEL_STEP<TYPE>, row = out + i / 4 * 8 + i % 2;
    if (column < params.in_channels && row < params.out_channels) corner[row * pitch + column] = acc[i];
  }
}

__device__ void store_biases(const Params &params, const float (&acc)[4], float *partial) {
  float *biases = partial + params.out_channels * params.map.geometry.taps() * params.in_channels;
  const int lane = threadIdx.x % 32, out = blockIdx.y * BOX + threadIdx.x / 32 * WARP_ROWS + lane / 4;
#pragma unroll
  for (int half = 0; half < 2; half++)
    if (lane % 4 == 0 && out + 8 * half < params.out_channels) biases[out + 8 * half] = acc[2 * half];
}

/* The consumer's mainloop and epilogue. The first warpgroup that sees a box of dy also reduces it over the
 * pixels, which is the bias gradient. */
template <dt_type TYPE, int WARP_TILES>
__device__ void consume(const Params &params, SharedStorage &shared, const char *boxes, float *partial) {
  const bool reduces_bias = blockIdx.x == 0 && uniform_warp() < 4;
  WarpTile warp_tiles[WARP_TILES];
  float acc[WARP_TILES][32] = {}, bias_acc[4] = {};
#pragma unroll
  for (int i = 0; i < WARP_TILES; i++)
    warp_tiles[i] = warp_tile_at<TYPE>(params, i), fence_accumulators(acc[i]);
  fence_accumulators(bias_acc);

  const Span k_tiles = k_tiles_of_block(params);
  PipelineState pipe;
  for (int k_tile = k_tiles.first; k_tile < k_tiles.end; k_tile++, pipe.advance(params.slots)) {
    const char *slot = boxes + pipe.stage * params.slot_bytes;
    shared.slots.full[pipe.stage].wait(pipe.phase);
    mma_k_tile<TYPE>(warp_tiles, shared.anchors[pipe.stage], slot, shared_address(shared.zeros), acc);
    if (reduces_bias) reduce_dy<TYPE>(slot, shared.ones, bias_acc);
    shared.slots.empty[pipe.stage].arrive(); /* each lane has read anchors of its own */
  }
#pragma unroll
  for (int i = 0; i < WARP_TILES; i++)
    fence_accumulators(acc[i]), store_warp_tile<TYPE>(params, warp_tiles[i], acc[i], partial);
  fence_accumulators(bias_acc);
  if (reduces_bias) store_biases(params, bias_acc, partial);
}

#endif

template <dt_type TYPE, int WARP_TILES>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    implicit_wgrad_kernel(const __grid_constant__ CUtensorMap x_map,
                          const __grid_constant__ CUtensorMap dy_map, Params params, SplitK split_k) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ SharedStorage shared;
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;

  const bool is_producer = uniform_warp() >= params.warpgroups * 4;
  if (threadIdx.x < 32) {
    prefetch_tensor_map(x_map);
    prefetch_tensor_map(dy_map);
    shared.zeros[threadIdx.x % 32] = 0;
    shared.ones[threadIdx.x % 32] = TYPE == DT_BF16 ? encode_bf16_pair(1.f, 1.f) : __float_as_uint(1.f);
    fence_proxy_async();
    /* A slot is full after an expect_tx for each plane, and an arrival for each anchor. */
    shared.slots.init(params.planes + TILE_K, params.warpgroups * WARPGROUP_THREADS);
  }
  __syncthreads();
  await_previous_kernel();

  if (is_producer) {
    if constexpr (WARP_TILES == MAX_WARP_TILES) warpgroup_reg_dealloc<32>();
    producer_mainloop<TYPE>(params, x_map, dy_map, shared, boxes);
  } else {
    if constexpr (WARP_TILES == MAX_WARP_TILES) warpgroup_reg_alloc<160>();
    consume<TYPE, WARP_TILES>(params, shared, boxes, split_k.values + size_t(blockIdx.z) * split_k.size);
  }
#endif
}

Params params_for(const Device &device, const WindowGeometry &geometry, const Tensor &x, int out_channels,
                  int warp_tiles) {
  const Im2colMap<false> map(geometry, x.rows);
  const int channels = std::min<int>(x.channel_pitch, BOX), planes = divide_up(channels, line_values(x.type));
  const int warp_tiles_per_tap = x.type == DT_BF16 ? divide_up<int>(channels, WARP_ROWS) : 2 * planes;
  const int warpgroups = divide_up(geometry.taps() * warp_tiles_per_tap, 4 * warp_tiles);
  const int groups = divide_up<int>(warpgroups, MAX_CONSUMER_WARPGROUPS);
  const size_t plane_bytes = map.patch_bytes(TILE_K), slot_bytes = dy_bytes(x.type) + planes * plane_bytes;
  const size_t budget = smem_budget(device, STATIC_BYTES),
               half_budget = budget - device.shared_bytes / 2 - 1024;
  const bool two_per_sm = warpgroups == 1 && half_budget >= 2 * slot_bytes;
  return {map,
          x.channel_pitch,
          out_channels,
          warp_tiles_per_tap,
          groups,
          divide_up(warpgroups, groups),
          warp_tiles,
          divide_up<int>(map.targets, TILE_K),
          1,
          two_per_sm ? 2 : 1,
          planes,
          int(plane_bytes),
          int(std::min<size_t>((two_per_sm ? half_budget : budget) / slot_bytes, MAX_PIPE_STAGES)),
          int(slot_bytes)};
}

/* A rough count of cycles. More splits fill the GPU, but each partial is written and read again. */
size_t cost_of(const Device &device, const Params &params, dt_type type) {
  const dim3 blocks = params.blocks();
  const size_t waves =
      divide_up<size_t>(size_t(blocks.x) * blocks.y * blocks.z, device.sm_count * params.blocks_per_sm);
  const size_t per_k_tile =
                   128 * value_bytes(type) * params.warp_tiles * std::max(params.warpgroups, 2) + 200,
               per_block = 2000 + 1000 * params.warp_tiles;
  const size_t per_split =
      size_t(params.map.geometry.taps()) * params.in_channels * params.out_channels / 400;
  return waves * (divide_up(params.k_tiles, params.splits) * per_k_tile + per_block) +
         params.splits * per_split;
}

} // namespace

bool implicit_wgrad_fits(const Device &device, const WindowGeometry &geometry, const Tensor &x) {
  return params_for(device, geometry, x, BOX, 1).slots > 0;
}

WgradTiling implicit_wgrad_tiling(const Device &device, const WindowGeometry &geometry, const Tensor &x,
                                  int out_channels) {
  Params best = params_for(device, geometry, x, out_channels, 1);
  for (int warp_tiles = 1; warp_tiles <= MAX_WARP_TILES; warp_tiles++)
    for (Params params = params_for(device, geometry, x, out_channels, warp_tiles);
         params.splits <= std::min(params.k_tiles, device.sm_count * params.blocks_per_sm); params.splits++)
      if (cost_of(device, params, x.type) < cost_of(device, best, x.type)) best = params;
  return {best.splits, best.warp_tiles};
}

dt_status implicit_wgrad(const Stream &stream, const WindowGeometry &geometry, const Tensor &x,
                         const Matrix &dy, int out_channels, int warp_tiles, const SplitK &split_k) {
  const decltype(&implicit_wgrad_kernel<DT_BF16, 1>) kernels[][MAX_WARP_TILES] = {
      {implicit_wgrad_kernel<DT_BF16, 1>, implicit_wgrad_kernel<DT_BF16, 2>,
       implicit_wgrad_kernel<DT_BF16, 3>},
      {implicit_wgrad_kernel<DT_F32, 1>, implicit_wgrad_kernel<DT_F32, 2>, implicit_wgrad_kernel<DT_F32, 3>}};
  Params params = params_for(*stream.device, geometry, x, out_channels, warp_tiles);
  params.splits = split_k.count;
  CUtensorMap x_map, dy_map;
  DT_TRY(make_pixel_tensor_map(&x_map, x));
  DT_TRY(make_tensor_map(&dy_map, dy, params.map.targets, out_channels));
  const Grid grid = {params.blocks(), unsigned((params.warpgroups + 1) * WARPGROUP_THREADS),
                     size_t(SWIZZLE_BYTES + params.slots * params.slot_bytes)};
  return launch(stream, grid, kernels[x.type == DT_F32][warp_tiles - 1], x_map, dy_map, params, split_k);
}
