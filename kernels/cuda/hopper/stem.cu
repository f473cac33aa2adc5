/* A net's first convolution, over a grey or RGB image, as an implicit GEMM whose A operand comes straight
 * from L1.
 *
 * A pixel's four channels are 8 bytes, which is what a lane holds of one row of a wgmma fragment. So a lane
 * loads one filter tap of a pixel, and no im2col is stored: for a ResNet's 7x7 filter that would be twice the
 * output. The order of K is free as long as both operands agree, and so is that of N. */
#include "kernels/cuda/epilogue/specialize.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/hopper/patch.cuh"

#include <algorithm>

namespace {

enum {
  CHANNELS = 4,
  TAPS_PER_SLICE = 4,
  MAX_SLICES = 13,
  TAPS_PER_WARPGROUP = 32,
  BLOCKS_PER_SM = 2,
  PIPE_STAGES = 4
};

/* A tile is BOX output pixels. blockIdx.y is a box of output channels. */
struct Stem {
  Im2colMap<false> map;
  Tensor x;
  WeightLayout place;

  __host__ __device__ int tiles() const { return divide_up<int>(map.targets, BOX); }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  /* The `share`-th of `shares` runs of tiles. Neighbouring tiles read much the same pixels. */
  __device__ Span run(int share, int shares) const {
    return {int(size_t(tiles()) * share / shares), int(size_t(tiles()) * (share + 1) / shares)};
  }

  __device__ Tap tap(int index) const {
    const int width = map.geometry.x.size;
    return index < map.geometry.taps() ? map.tap(index / width, index % width) : Tap{0, ~0u};
  }

  __device__ uint2 load(Anchor anchor, Tap tap, uint2 padding = {}) const {
    if ((anchor.mask & tap.mask) != tap.mask) return padding;
    return *reinterpret_cast<const uint2 *>(static_cast<const uint4 *>(x.data) + (anchor.pixel + tap.shift));
  }

  /* By one thread: asks for the stretch of the image that a later tile is the first to read. */
  __device__ void prefetch(int tile) const {
    const int AHEAD = 12;
    const float pixels_per_tile = float(x.pixels) * BOX / float(map.pixels.value);
    const size_t first = size_t(float(tile + AHEAD) * pixels_per_tile), count = size_t(pixels_per_tile) + 1;
    if (first + count <= size_t(x.rows) * x.pixels)
      prefetch_to_l2(static_cast<const uint4 *>(x.data) + first, unsigned(count * sizeof(uint4)));
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* B, as K-major swizzled boxes. In a k-slice, lane t's k are 2t and 2t + 1, and those plus 8: the channels of
 * tap t. Its columns 8j + 2t and the next become channels of a Vec8, for four j in a row. */
template <int SLICES>
__device__ void pack_weights(const Stem &stem, Array weights, char *boxes) {
  constexpr int TAPS = SLICES * TAPS_PER_SLICE;
#pragma unroll 4
  for (int item = threadIdx.x; item < BOX * TAPS; item += BLOCK_THREADS) {
    const int column = item / TAPS, tap = item % TAPS, slice = tap / TAPS_PER_SLICE;
    const int out =
        blockIdx.y * BOX + column / 32 * 32 + column % 8 / 2 * VEC + column / 8 % 4 * 2 + column % 2;
    float w[CHANNELS] = {};
#pragma unroll
    for (int c = 0; c < CHANNELS; c++)
      if (out < stem.place.rows && tap < stem.map.geometry.taps() && c < stem.place.channel_pitch)
        w[c] = weights.load_one(out * stem.place.pitch + tap * stem.place.channel_pitch + c);
    char *line = boxes + slice / LINE_SLICES * BOX_BYTES + column * LINE_BYTES;
#pragma unroll
    for (int half = 0; half < 2; half++)
      *reinterpret_cast<uint32_t *>(
          line + swizzled(column, slice % LINE_SLICES * SLICE_BYTES + half * 16 + tap % TAPS_PER_SLICE * 4)) =
          encode_bf16_pair(w[2 * half], w[2 * half + 1]);
  }
  fence_proxy_async();
}
#endif

/* M is a tile's pixels, N the output channels, and K the taps by their channels. Each warpgroup has its own
 * tiles. */
template <int SLICES>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    stem_forward_kernel(Stem stem, Array weights, ForwardEpilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Tap taps[SLICES * TAPS_PER_SLICE];
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;
  if (threadIdx.x < SLICES * TAPS_PER_SLICE) taps[threadIdx.x] = stem.tap(threadIdx.x);
  await_previous_kernel();
  pack_weights<SLICES>(stem, {weights.data, DT_BF16}, boxes);
  __syncthreads();

  const int warp = uniform_warp(), lane = threadIdx.x % 32;
  const Span tiles = stem.run(blockIdx.x * 2 + warp / 4, gridDim.x * 2);
#pragma unroll 1
  for (int tile = tiles.first; tile < tiles.end; tile++) {
    if (threadIdx.x % WARPGROUP_THREADS == 0) stem.prefetch(tile);
    const int pixel = tile * BOX + warp % 4 * WARP_ROWS + lane / 4;
    const Anchor upper = stem.map.anchor(pixel), lower = stem.map.anchor(pixel + 8);
    Fragment operand[SLICES];
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      const Tap tap = taps[slice * TAPS_PER_SLICE + lane % 4];
      const uint2 first = stem.load(upper, tap), second = stem.load(lower, tap);
      operand[slice] = {{first.x, second.x, first.y, second.y}};
    }
    float acc[32] = {};
    fence_accumulators(acc);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      wgmma<DT_BF16, false>(
          acc, operand[slice],
          smem_descriptor<false>(boxes + slice / LINE_SLICES * BOX_BYTES, slice % LINE_SLICES));
    wgmma_commit();
    wgmma_wait<0>();
    fence_accumulators(acc);

    with_specialized<DT_BF16>(epilogue, [&](const ForwardEpilogue &folded) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const auto [row, within] = stem.map.pixels.divmod(pixel + i / 2 * 8);
        const Coord coord = {row, within, int(blockIdx.y * BOX + i % 2 * 32 + lane % 4 * VEC)};
        Vec8 v;
#pragma unroll
        for (int c = 0; c < VEC; c++) v[c] = acc[i % 2 * 16 + c / 2 * 4 + i / 2 * 2 + c % 2];
        if (row < folded.out.rows && coord.channel < folded.out.channel_pitch) folded.store(coord, v);
      }
    });
  }
#endif
}

/* M is the taps by their channels, N the output channels, and K the pixels of the block's tiles, which makes
 * one split-K partial. A lane has one tap, whose channels are its two rows in each of two MMAs. The tap after
 * the last reads ones, and so gets the bias gradient. dy comes by TMA. */
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    stem_wgrad_kernel(const __grid_constant__ CUtensorMap dy_map, Stem stem, SplitK split_k) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Mbarrier full[PIPE_STAGES];
  __shared__ alignas(16) Anchor anchors[2][BOX];
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;
  const int lane = threadIdx.x % 32, tap_index = threadIdx.x / 4, taps = stem.map.geometry.taps();
  const Tap tap = stem.tap(tap_index);
  const uint2 padding = {tap_index == taps ? encode_bf16_pair(1.f, 0.f) : 0, 0};
  const Span tiles = stem.run(blockIdx.x, gridDim.x);
  auto load_dy = [&](int tile, int stage) {
    if (threadIdx.x > 0 || tile >= tiles.end) return;
    full[stage].arrive_expect_tx(BOX_BYTES);
    tma_load(boxes + stage * BOX_BYTES, dy_map, blockIdx.y * BOX, tile * BOX, full[stage]);
    stem.prefetch(tile);
  };
  auto place_anchors = [&](int tile) {
    if (threadIdx.x < BOX) anchors[tile % 2][threadIdx.x] = stem.map.anchor(tile * BOX + threadIdx.x);
  };

  if (threadIdx.x < PIPE_STAGES) full[threadIdx.x].init(1), fence_mbarrier_init();
  place_anchors(tiles.first);
  __syncthreads();
  await_previous_kernel();
  for (int stage = 0; stage < PIPE_STAGES; stage++) load_dy(tiles.first + stage, stage);

  float acc[2][32] = {};
  PipelineState pipe;
#pragma unroll 1
  for (int tile = tiles.first; tile < tiles.end; tile++, pipe.advance(PIPE_STAGES)) {
    Fragment operand[LINE_SLICES][2];
#pragma unroll
    for (int i = 0; i < 2 * LINE_SLICES; i++) { /* a pair of pixels: the fragments hold them side by side */
      const Anchor *pair = &anchors[tile % 2][8 * i + 2 * (lane % 4)];
      const uint2 even = stem.load(pair[0], tap, padding), odd = stem.load(pair[1], tap, padding);
#pragma unroll
      for (int c = 0; c < CHANNELS; c++)
        operand[i / 2][c / 2].word[i % 2 * 2 + c % 2] =
            __byte_perm(c < 2 ? even.x : even.y, c < 2 ? odd.x : odd.y, c % 2 ? 0x7632 : 0x5410);
    }
    place_anchors(tile + 1);
    full[pipe.stage].wait(pipe.phase);
    fence_accumulators(acc[0]), fence_accumulators(acc[1]);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 2 * LINE_SLICES; i++)
      wgmma<DT_BF16, true>(acc[i % 2], operand[i / 2][i % 2],
                           smem_descriptor<true>(boxes + pipe.stage * BOX_BYTES, i / 2));
    wgmma_commit();
    wgmma_wait<0>();
    fence_accumulators(acc[0]), fence_accumulators(acc[1]);
    __syncthreads();
    load_dy(tile + PIPE_STAGES, pipe.stage);
  }

  const WeightLayout &place = stem.place;
  float *partial = split_k.values + size_t(blockIdx.x) * split_k.size;
#pragma unroll
  for (int i = 0; i < 64; i++) {
    const int c = i / 32 * 2 + i % 4 / 2, out = blockIdx.y * BOX + i % 32 / 4 * 8 + lane % 4 * 2 + i % 2;
    if (out >= place.rows) continue;
    if (tap_index < taps && c < place.channel_pitch)
      partial[out * place.pitch + tap_index * place.channel_pitch + c] = acc[i / 32][i % 32];
    if (tap_index == taps && c == 0) partial[place.rows * place.pitch + out] = acc[i / 32][i % 32];
  }
#endif
}

class StemConv : public Layer {
public:
  /* Small images are bound by launches, not by the im2col. */
  static bool supports(const Plan &plan, int index) {
    const stage &s = plan.stages[index];
    const size_t in_pixels = size_t(s.in.height) * s.in.width,
                 out_pixels = size_t(s.out.height) * s.out.width;
    return stage_is_plain_conv(&s) && plan.device->has_warpgroup_mma && plan.type == DT_BF16 &&
           plan.places[index].channel_pitch <= CHANNELS &&
           WindowGeometry(s).taps() <= MAX_SLICES * TAPS_PER_SLICE &&
           std::max(s.window.height, s.window.width) < X_MASK_SHIFT && out_pixels >= 1024 &&
           std::max(in_pixels, out_pixels) * plan.max_rows() < 1 << 30;
  }

  StemConv(Plan &plan, int index) : index(index), geometry(plan.stages[index]), place(plan.places[index]) {
    plan.note("conv-stem");
    if (!plan.trains(index)) return;
    const int splits = blocks(*plan.device, {{geometry, plan.spec.rows}}).x;
    split_k = {plan.allocate<float>(size_t(splits) * place.size()), splits, place.size(), place.weights};
  }

  dt_status forward(const Context &context) override {
    const Stem stem = stem_of(context);
    const int slices = divide_up<int>(geometry.taps(), TAPS_PER_SLICE);
    return launch(context.stream,
                  {blocks(*context.stream.device, stem), BLOCK_THREADS,
                   SWIZZLE_BYTES + divide_up<int>(MAX_SLICES, LINE_SLICES) * BOX_BYTES},
                  slices <= 3   ? stem_forward_kernel<3>
                  : slices <= 7 ? stem_forward_kernel<7>
                                : stem_forward_kernel<MAX_SLICES>,
                  stem, context.plan.weights.operand.from(place.weights), context.forward_epilogue(index));
  }

  /* Only a stage with no parameters before it has unpadded taps (cuda_place), and that needs no dgrad. */
  dt_status dgrad(const Context &) override { return DT_FAIL(DT_FAILED, "a stem has no dgrad"); }

  dt_status wgrad(const Context &context) override {
    const Stem stem = stem_of(context);
    const unsigned warpgroups = geometry.taps() / TAPS_PER_WARPGROUP + 1;
    CUtensorMap dy_map;
    DT_TRY(make_pixel_tensor_map(&dy_map, context.dy(index)));
    DT_TRY(launch(context.stream,
                  {blocks(*context.stream.device, stem), warpgroups * WARPGROUP_THREADS,
                   SWIZZLE_BYTES + PIPE_STAGES * BOX_BYTES},
                  stem_wgrad_kernel, dy_map, stem, split_k));
    return split_k_reduce(context.stream, split_k, context.wgrad_epilogue(index));
  }

private:
  Stem stem_of(const Context &context) const {
    return {{geometry, context.pass.rows}, context.x(index), place};
  }

  dim3 blocks(const Device &device, const Stem &stem) const {
    const int boxes = divide_up<int>(place.rows, BOX);
    return dim3(std::clamp(device.sm_count * BLOCKS_PER_SM / boxes, 1, stem.tiles()), boxes);
  }

  int index;
  WindowGeometry geometry;
  WeightLayout place;
  SplitK split_k = {};
};

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<StemConv>(plan, stage); }

} // namespace

const FastPath hopper_stem_path = {StemConv::supports, make};
