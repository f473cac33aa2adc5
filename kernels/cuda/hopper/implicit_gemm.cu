/* Convolution forward and dgrad as one persistent, warp-specialised implicit GEMM: M is the target's pixels,
 * N its channels, and K the taps by the source's channels. The two differ only in their Im2colMap and in the
 * weights' layout.
 *
 * Each consumer warpgroup computes SIDE x SIDE boxes of the block's tile, a box being 64 pixels by 64
 * channels. One producer thread feeds two TMA pipelines, of patches and of each tap's weights, and so starts
 * on the next tile during this one's epilogue.
 *
 * SIDE 1 spreads a small layer over the GPU. SIDE 2 reads shared memory a quarter less and L2 half as much
 * for the same FLOPs, which is what bounds a layer of many channels. */
#include "kernels/cuda/hopper/implicit_gemm.cuh"

#include "kernels/cuda/epilogue/specialize.cuh"
#include "kernels/cuda/hopper/patch.cuh"

#include <algorithm>

namespace {

enum {
  STAGING_PITCH = BOX + VEC, /* padded against bank conflicts among a warp's pixels */
  STATIC_BYTES = 1024 + MAX_CONSUMER_WARPGROUPS * 4 * WARP_ROWS / 2 * STAGING_PITCH * sizeof(float),
  MIN_WEIGHTS_BYTES = 6 * BOX_BYTES,
  WIDE_WARPGROUPS = 2, /* consumers, with SIDE 2 */
};

template <bool DGRAD>
struct Params {
  Im2colMap<DGRAD> map;
  int source_channels, tap_pitch;
  int side, tiles, tile_pixels;
  FastDivmod tiles_across; /* the target's channels */
  int patch_slots, patch_bytes, weight_slots;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Tile {
  int pixel, channel;
  Span patch;

  template <bool DGRAD>
  __device__ Tile(const Params<DGRAD> &params, int index) {
    const auto [down, across] = params.tiles_across.divmod(index);
    pixel = down * params.tile_pixels;
    channel = across * params.side * BOX;
    patch = params.map.patch(pixel, min(pixel + params.tile_pixels, params.map.targets) - 1);
  }
};

/* A pipeline's mbarriers and buffers, and one thread's state in it. */
struct Pipeline {
  SlotBarriers &slots;
  char *memory;
  int count, slot_bytes;
  PipelineState pipe;

  __device__ char *slot() const { return memory + pipe.stage * slot_bytes; }
  __device__ Mbarrier &full() const { return slots.full[pipe.stage]; }
  __device__ void await_empty() const { slots.empty[pipe.stage].wait(pipe.phase ^ 1); }
  __device__ void await_full() const { full().wait(pipe.phase); }
  __device__ void advance() { pipe.advance(count); }
};

template <dt_type TYPE, int SIDE, bool DGRAD>
__device__ void produce_tile(const Params<DGRAD> &params, const Tile &tile, const CUtensorMap &source_map,
                             const CUtensorMap &weight_map, Pipeline &patches, Pipeline &weights) {
  constexpr bool TRANSPOSED = DGRAD && TYPE == DT_F32; /* the weights */
  for (int channel = 0; channel < params.source_channels; channel += line_values(TYPE), patches.advance()) {
    patches.await_empty();
    tma_load_patch(patches.slot(), source_map, channel, tile.patch, patches.full());
    for (int tap = 0; tap < params.map.geometry.taps(); tap++, weights.advance()) {
      weights.await_empty();
      weights.full().arrive_expect_tx(SIDE * BOX_BYTES);
#pragma unroll
      for (int box = 0; box < SIDE; box++) {
        const int target = tile.channel + box * BOX;
        const int in = DGRAD ? target : channel, out = DGRAD ? channel : target;
        const int column = tap * params.tap_pitch + in;
        tma_load(weights.slot() + box * BOX_BYTES, weight_map, TRANSPOSED ? out : column,
                 TRANSPOSED ? column : out, weights.full());
      }
    }
  }
}

/* A thread's accumulators, and the anchor of the pixel that it loads, for each box of pixels. */
template <int SIDE>
struct Accumulators {
  Anchor anchors[SIDE];
  float acc[SIDE][SIDE * 32];

  __device__ void fence() {
#pragma unroll
    for (int box = 0; box < SIDE; box++) fence_accumulators(acc[box]);
  }
};

/* The inner mainloop: every tap, over the first SLICES k-slices of a patch's channels. A fragments are
 * double-buffered: one is loaded during the previous one's MMA. */
template <dt_type TYPE, int SLICES, int SIDE, bool DGRAD>
__device__ void mma_patch(const Im2colMap<DGRAD> &map, uint32_t patch, uint32_t zeros, Pipeline &weights,
                          Accumulators<SIDE> &accumulators) {
  constexpr bool MN_MAJOR = DGRAD && TYPE == DT_BF16;
  int down = 0, across = 0, in_flight = -1;
  auto mma_tap = [&](Fragment(&operand)[SLICES], int box) {
    const uint32_t address =
        patch_address(patch, zeros, accumulators.anchors[box], map.tap(down, across), threadIdx.x & 16);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      operand[slice] = load_fragment<false>(address ^ slice * SLICE_BYTES);
    if (box == 0) weights.await_full();
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      wgmma<TYPE, MN_MAJOR>(accumulators.acc[box], operand[slice],
                            smem_descriptor<MN_MAJOR>(weights.slot(), slice));
    wgmma_commit();
    wgmma_wait<1>();
    if (box == 0 && in_flight >= 0) weights.slots.release(in_flight);
    if (box < SIDE - 1) return true;

    in_flight = weights.pipe.stage;
    weights.advance();
    if (++across == map.geometry.x.size) across = 0, down++;
    return down < map.geometry.y.size;
  };

  Fragment even[SLICES], odd[SLICES];
  while (mma_tap(even, 0) && mma_tap(odd, SIDE - 1)) {
  }
  wgmma_wait<0>();
  weights.slots.release(in_flight);
}

/* An epilogue subtile: a warp's 16 pixels by 64 channels of one box. A lane gets four Vec8s of it: the same
 * channels of every fourth pixel. */
struct EpilogueTile {
  int first_pixel, channel;

  template <int SIDE>
  __device__ static EpilogueTile of(const Tile &tile, int box) {
    return {tile.pixel + int(threadIdx.x / 32 * SIDE + box / SIDE) * WARP_ROWS,
            tile.channel + box % SIDE * BOX + int(threadIdx.x % 8 * VEC)};
  }
  __device__ int pixel(int i) const { return first_pixel + threadIdx.x % 32 / 8 + 4 * i; }
  __device__ Coord coord(FastDivmod image_pixels, int i) const {
    const auto [row, within] = image_pixels.divmod(pixel(i));
    return {row, within, channel};
  }
};

/* Converts a box's 32 accumulators from wgmma's layout to those Vec8s through shared memory, 8 pixels at a
 * time. */
__device__ void stage_accumulators(const float *acc, Vec8 (&vecs)[4]) {
  __shared__ alignas(16) float staging[MAX_CONSUMER_WARPGROUPS * 4][WARP_ROWS / 2][STAGING_PITCH];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < BOX / VEC; j++)
      reinterpret_cast<float2 *>(staging[warp][lane / 4])[4 * j + lane % 4] = {acc[4 * j + 2 * half],
                                                                               acc[4 * j + 2 * half + 1]};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2; i++)
      vecs[2 * half + i] = Array{staging[warp][lane / 8 + 4 * i], DT_F32}.load(lane % 8 * VEC);
  }
}

__device__ bool in_bounds(const Tensor &tensor, Coord coord) {
  return coord.row < tensor.rows && coord.channel < tensor.channel_pitch;
}

/* The epilogue's loads for a subtile. In forward they are the biases, the same for all pixels. */
template <bool DGRAD>
using Fetched = RawVec8[DGRAD ? 4 : 1];

template <bool DGRAD, class Epilogue>
__device__ void epilogue_fetch(const Im2colMap<DGRAD> &map, EpilogueTile subtile, const Epilogue &epilogue,
                               Fetched<DGRAD> &fetched) {
#pragma unroll
  for (int i = 0; i < (DGRAD ? 4 : 1); i++)
    if (const Coord coord = subtile.coord(map.pixels, i); in_bounds(epilogue.out, coord))
      fetched[i] = epilogue.fetch(coord);
}

template <dt_type TYPE, bool DGRAD, class Epilogue>
__device__ void epilogue_store(const Im2colMap<DGRAD> &map, EpilogueTile subtile, const float *acc,
                               Epilogue epilogue, Fetched<DGRAD> &fetched) {
  Vec8 vecs[4];
  stage_accumulators(acc, vecs);
  if constexpr (!DGRAD) { /* decodes the biases once */
    fetched[0] = encode_f32(epilogue.weights.decode(fetched[0]));
    epilogue.weights = {};
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const Coord coord = subtile.coord(map.pixels, i);
    const Vec8 finished = epilogue.apply(coord, vecs[i], fetched[DGRAD ? i : 0]);
    const size_t offset = size_t(unsigned(subtile.pixel(i))) * epilogue.out.channel_pitch + coord.channel;
    if (in_bounds(epilogue.out, coord))
      TYPE == DT_F32 ? epilogue.out.store_full_sectors(offset, finished)
                     : epilogue.out.store(offset, finished);
  }
}

/* Inlined, as a call would serialise its wgmma. */
template <dt_type TYPE, int SIDE, bool DGRAD, class Epilogue>
__device__ __forceinline__ void consume_tile(const Params<DGRAD> &params, const Tile &tile, uint32_t zeros,
                                             Pipeline &patches, Pipeline &weights, const Epilogue &epilogue) {
  Accumulators<SIDE> accumulators = {};
#pragma unroll
  for (int box = 0; box < SIDE; box++) {
    accumulators.anchors[box] =
        params.map.anchor(EpilogueTile::of<SIDE>(tile, box * SIDE).first_pixel + threadIdx.x % WARP_ROWS);
    accumulators.anchors[box].pixel -= tile.patch.first;
  }
  /* A subtile's loads are issued while the previous one is stored, and the first's before the mainloop. What
   * has no registers until later, such as dgrad's fp32 activations, is prefetched to L2. */
  constexpr int AHEAD = DGRAD && TYPE == DT_F32 ? 0 : 1;
  if constexpr (DGRAD && (SIDE > 1 || AHEAD == 0))
    if (const int pixel = tile.pixel + threadIdx.x;
        pixel < min(tile.pixel + params.tile_pixels, params.map.targets) && epilogue.reads_kept())
      prefetch_to_l2(epilogue.kept.address(size_t(pixel) * epilogue.out.channel_pitch + tile.channel),
                     value_bytes(TYPE) * min(SIDE * BOX, epilogue.out.channel_pitch - tile.channel));
  Fetched<DGRAD> fetched[SIDE * SIDE] = {};
  if (AHEAD) epilogue_fetch(params.map, EpilogueTile::of<SIDE>(tile, 0), epilogue, fetched[0]);

  for (int left = params.source_channels; left > 0; left -= line_values(TYPE), patches.advance()) {
    const uint32_t patch = shared_address(patches.slot());
    patches.await_full();
    accumulators.fence();
    if (left > line_values(TYPE) / 2)
      mma_patch<TYPE, 4>(params.map, patch, zeros, weights, accumulators);
    else
      mma_patch<TYPE, 2>(params.map, patch, zeros, weights, accumulators);
    accumulators.fence();
    patches.slots.release(patches.pipe.stage);
  }

  with_specialized<TYPE>(epilogue, [&](const Epilogue &folded) {
#pragma unroll
    for (int box = 0; box < SIDE * SIDE; box++) {
      if (box + AHEAD < SIDE * SIDE)
        epilogue_fetch(params.map, EpilogueTile::of<SIDE>(tile, box + AHEAD), folded, fetched[box + AHEAD]);
      epilogue_store<TYPE>(params.map, EpilogueTile::of<SIDE>(tile, box),
                           accumulators.acc[box / SIDE] + box % SIDE * 32, folded, fetched[box]);
    }
  });
}

#endif

template <dt_type TYPE, int SIDE, bool DGRAD, class Epilogue>
__global__ void __launch_bounds__(SIDE == 1 ? MAX_THREADS : (WIDE_WARPGROUPS + 1) * WARPGROUP_THREADS, 1)
    implicit_gemm_kernel(const __grid_constant__ CUtensorMap source_map,
                         const __grid_constant__ CUtensorMap weight_map, Params<DGRAD> params,
                         Epilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ SlotBarriers patch_slots, weight_slots;
  __shared__ alignas(LINE_BYTES) uint32_t zeros[32];
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;
  Pipeline weights = {weight_slots, boxes, params.weight_slots, SIDE * BOX_BYTES};
  Pipeline patches = {patch_slots, boxes + weights.count * weights.slot_bytes, params.patch_slots,
                      params.patch_bytes};

  params.side = SIDE; /* as a constant */
  if constexpr (DGRAD)
    epilogue.out.type = epilogue.kept.type = TYPE; /* as a constant, bf16 takes half the registers */

  const int warp = uniform_warp(), consumer_warps = params.tile_pixels / (SIDE * WARP_ROWS);
  if (warp == consumer_warps) {
    prefetch_tensor_map(source_map);
    prefetch_tensor_map(weight_map);
    zeros[threadIdx.x % 32] = 0;
    patch_slots.init(1, consumer_warps);
    weight_slots.init(1, consumer_warps);
  }
  __syncthreads();
  await_previous_kernel();

  if (warp < consumer_warps) {
    if constexpr (SIDE > 1) warpgroup_reg_alloc<232>();
    for (int tile = blockIdx.x; tile < params.tiles; tile += gridDim.x)
      consume_tile<TYPE, SIDE>(params, Tile(params, tile), shared_address(zeros), patches, weights, epilogue);
  } else {
    if constexpr (SIDE > 1) warpgroup_reg_dealloc<40>();
    if (int(threadIdx.x) > consumer_warps * 32) return;
    for (int tile = blockIdx.x; tile < params.tiles; tile += gridDim.x)
      produce_tile<TYPE, SIDE>(params, Tile(params, tile), source_map, weight_map, patches, weights);
  }
#endif
}

template <bool DGRAD>
Params<DGRAD> params_for(const Device &device, const WindowGeometry &geometry, const Tensor &source,
                         const Tensor &target, int warpgroups, int side) {
  const Im2colMap<DGRAD> map(geometry, target.rows);
  const int tile_pixels = warpgroups * side * BOX, tiles_across = divide_up(target.channel_pitch, side * BOX);
  const size_t patch_bytes = map.patch_bytes(tile_pixels);
  const size_t budget = smem_budget(device, STATIC_BYTES);
  const size_t patches =
      std::min<size_t>((budget - MIN_WEIGHTS_BYTES) / patch_bytes, geometry.taps() == 1 ? 4 : 2);
  return {map,
          source.channel_pitch,
          (DGRAD ? target : source).channel_pitch,
          side,
          divide_up(map.targets, tile_pixels) * tiles_across,
          tile_pixels,
          tiles_across,
          int(patches),
          int(patch_bytes),
          int(std::min<size_t>((budget - patches * patch_bytes) / (side * BOX_BYTES), MAX_SLOTS))};
}

/* Large tiles read the weights least and keep the tensor cores busiest; small ones fill a GPU sooner. A GEMM
 * with a short K is nearly all epilogue, which runs faster with the narrow tiles' three warpgroups. */
template <bool DGRAD>
Params<DGRAD> choose_params(const Device &device, const WindowGeometry &geometry, const Tensor &source,
                            const Tensor &target) {
  auto cost = [&](const Params<DGRAD> &params) {
    const int of_tile = params.side == 1 ? params.tile_pixels + BOX : params.side * params.tile_pixels;
    return size_t(divide_up(params.tiles, device.sm_count)) * of_tile;
  };
  Params<DGRAD> best = params_for<DGRAD>(device, geometry, source, target, 1, 1);
  auto consider = [&](int warpgroups, int side) {
    const Params<DGRAD> params = params_for<DGRAD>(device, geometry, source, target, warpgroups, side);
    if (params.patch_slots >= side && cost(params) <= cost(best)) best = params;
  };
  for (int warpgroups = 2; warpgroups <= MAX_CONSUMER_WARPGROUPS; warpgroups++) consider(warpgroups, 1);
  if (geometry.taps() * source.channel_pitch >= 4 * BOX) consider(WIDE_WARPGROUPS, 2);
  return best;
}

template <dt_type TYPE, bool DGRAD, class Epilogue>
auto kernel_for(int side) {
  return side == 1 ? implicit_gemm_kernel<TYPE, 1, DGRAD, Epilogue>
                   : implicit_gemm_kernel<TYPE, 2, DGRAD, Epilogue>;
}

template <bool DGRAD, class Epilogue>
dt_status run(const Stream &stream, const WindowGeometry &geometry, const Tensor &source,
              const Matrix &weights, const Epilogue &epilogue) {
  const Params<DGRAD> params = choose_params<DGRAD>(*stream.device, geometry, source, epilogue.out);
  const int blocks = std::min(params.tiles, stream.device->sm_count - stream.busy_sms);
  CUtensorMap source_map, weight_map;
  DT_TRY(make_pixel_tensor_map(&source_map, source));
  DT_TRY(make_tensor_map(&weight_map, weights, (DGRAD ? source : epilogue.out).channel_pitch,
                         geometry.taps() * params.tap_pitch));
  const int producer_threads =
      params.side == 1 ? 32 : WARPGROUP_THREADS; /* setmaxnreg acts on whole warpgroups */
  const Grid grid = {
      unsigned(blocks),
      unsigned(params.tile_pixels / (params.side * BOX) * WARPGROUP_THREADS + producer_threads),
      size_t(SWIZZLE_BYTES + params.weight_slots * params.side * BOX_BYTES +
             params.patch_slots * params.patch_bytes)};
  const auto kernel = source.type == DT_BF16 ? kernel_for<DT_BF16, DGRAD, Epilogue>(params.side)
                                             : kernel_for<DT_F32, DGRAD, Epilogue>(params.side);
  return launch(stream, grid, kernel, source_map, weight_map, params, epilogue);
}

} // namespace

bool implicit_fits(const Device &device, const WindowGeometry &geometry, int rows) {
  const size_t pixels =
      std::max(size_t(geometry.y.in) * geometry.x.in, size_t(geometry.y.out) * geometry.x.out);
  if (!device.has_warpgroup_mma || std::max(geometry.y.size, geometry.x.size) >= X_MASK_SHIFT ||
      rows * pixels >> 30)
    return false;
  return std::max(Im2colMap<false>(geometry, rows).patch_bytes(BOX),
                  Im2colMap<true>(geometry, rows).patch_bytes(BOX)) <=
         smem_budget(device, STATIC_BYTES) - MIN_WEIGHTS_BYTES;
}

std::string implicit_tiles(const Device &device, const WindowGeometry &geometry, const Tensor &source,
                           const Tensor &target, bool dgrad) {
  auto name = [](const auto &params) {
    return std::to_string(params.tile_pixels) + "x" + std::to_string(params.side * BOX);
  };
  return dgrad ? name(choose_params<true>(device, geometry, source, target))
               : name(choose_params<false>(device, geometry, source, target));
}

dt_status implicit_forward(const Stream &stream, const WindowGeometry &geometry, const Tensor &x,
                           const Matrix &weights, const ForwardEpilogue &epilogue) {
  return run<false>(stream, geometry, x, weights, epilogue);
}

dt_status implicit_dgrad(const Stream &stream, const WindowGeometry &geometry, const Tensor &dy,
                         const Matrix &weights, const BackwardEpilogue &epilogue) {
  return run<true>(stream, geometry, dy, weights, epilogue);
}
