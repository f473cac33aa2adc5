/* Forward and backward, which differ only in their Reach and in which way the weights are read.
 *
 * A block takes tile after tile. Each warpgroup has a square of SIDE by SIDE boxes of it, a box being 64
 * target pixels by 64 channels. One thread keeps patches and each tap's weights coming, and so starts on the
 * next tile while the epilogue still takes this one.
 *
 * A side of 1 spreads a small layer over the GPU. A side of 2 reads shared memory a quarter less and L2 half
 * as much for the same products, which is what bounds a layer of many channels. */
#include "kernels/cuda/hopper/implicit_gemm.cuh"

#include "kernels/cuda/epilogue/specialize.cuh"
#include "kernels/cuda/hopper/patch.cuh"

#include <algorithm>

namespace {

enum {
  EXCHANGE_PITCH = BOX + VEC, /* spreads the pixels that a warp writes together over the banks */
  STATIC_BYTES = 1024 + MOST_WARPGROUPS * 4 * WARP_ROWS / 2 * EXCHANGE_PITCH * sizeof(float),
  LEAST_WEIGHTS_BYTES = 6 * BOX_BYTES,
  WIDE_WARPGROUPS = 2, /* that multiply, with a side of 2 */
};

template <bool BACKWARD>
struct Job {
  Reach<BACKWARD> reach;
  int source_channels, tap_pitch;
  int side, tiles, tile_pixels;
  Divisor tiles_across; /* the target's channels */
  int patch_slots, patch_bytes, weight_slots;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Tile {
  int pixel, channel;
  Span patch;

  template <bool BACKWARD>
  __device__ Tile(const Job<BACKWARD> &job, int index) {
    const auto [down, across] = job.tiles_across.split(index);
    pixel = down * job.tile_pixels;
    channel = across * job.side * BOX;
    patch = job.reach.patch(pixel, min(pixel + job.tile_pixels, job.reach.targets) - 1);
  }
};

/* Slots with their memory, and one thread's place in them. */
struct Queue {
  Slots &slots;
  char *memory;
  int count, slot_bytes;
  Cursor at;

  __device__ char *slot() const { return memory + at.stage * slot_bytes; }
  __device__ Barrier &landed() const { return slots.landed[at.stage]; }
  __device__ void await_free() const { slots.used[at.stage].wait(at.parity ^ 1); }
  __device__ void await_full() const { landed().wait(at.parity); }
  __device__ void advance() { at.advance(count); }
};

template <dt_type TYPE, int SIDE, bool BACKWARD>
__device__ void copy_tile(const Job<BACKWARD> &job, const Tile &tile, const CUtensorMap &source_map,
                          const CUtensorMap &weight_map, Queue &patches, Queue &weights) {
  constexpr bool TRANSPOSED = BACKWARD && TYPE == DT_F32; /* the weights */
  for (int channel = 0; channel < job.source_channels; channel += line_values(TYPE), patches.advance()) {
    patches.await_free();
    copy_patch(patches.slot(), source_map, channel, tile.patch, patches.landed());
    for (int tap = 0; tap < job.reach.sweep.taps(); tap++, weights.advance()) {
      weights.await_free();
      weights.landed().arrive_expecting(SIDE * BOX_BYTES);
#pragma unroll
      for (int box = 0; box < SIDE; box++) {
        const int target = tile.channel + box * BOX;
        const int in = BACKWARD ? target : channel, out = BACKWARD ? channel : target;
        const int column = tap * job.tap_pitch + in;
        copy_box(weights.slot() + box * BOX_BYTES, weight_map, TRANSPOSED ? out : column,
                 TRANSPOSED ? column : out, weights.landed());
      }
    }
  }
}

/* A thread's part of its warpgroup's square, for each box of pixels. */
template <int SIDE>
struct Square {
  Anchor anchors[SIDE];
  float sums[SIDE][SIDE * 32];

  __device__ void pin() {
#pragma unroll
    for (int box = 0; box < SIDE; box++) pin_sums(sums[box]);
  }
};

/* Adds the products of every tap over the first SLICES of a patch's channels. One operand is loaded while the
 * one before is multiplied. */
template <dt_type TYPE, int SLICES, int SIDE, bool BACKWARD>
__device__ void multiply_patch(const Reach<BACKWARD> &reach, uint32_t patch, uint32_t zeros, Queue &weights,
                               Square<SIDE> &square) {
  constexpr bool TURNED = BACKWARD && TYPE == DT_BF16;
  int down = 0, across = 0, running = -1;
  auto multiply = [&](Fragment(&operand)[SLICES], int box) {
    const uint32_t address =
        patch_address(patch, zeros, square.anchors[box], reach.tap(down, across), threadIdx.x & 16);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      operand[slice] = load_fragment<false>(address ^ slice * SLICE_BYTES);
    if (box == 0) weights.await_full();
    warpgroup_begin();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      warpgroup_multiply<TYPE, TURNED>(square.sums[box], operand[slice],
                                       describe_operand<TURNED>(weights.slot(), slice));
    warpgroup_commit();
    warpgroup_wait<1>();
    if (box == 0 && running >= 0) weights.slots.release(running);
    if (box < SIDE - 1) return true;

    running = weights.at.stage;
    weights.advance();
    if (++across == reach.sweep.x.size) across = 0, down++;
    return down < reach.sweep.y.size;
  };

  Fragment even[SLICES], odd[SLICES];
  while (multiply(even, 0) && multiply(odd, SIDE - 1)) {
  }
  warpgroup_wait<0>();
  weights.slots.release(running);
}

/* A warp's 16 pixels by 64 channels of one box. A lane ends up with four vecs of it: the same channels of
 * every fourth pixel. */
struct Piece {
  int first_pixel, channel;

  template <int SIDE>
  __device__ static Piece of(const Tile &tile, int box) {
    return {tile.pixel + int(threadIdx.x / 32 * SIDE + box / SIDE) * WARP_ROWS,
            tile.channel + box % SIDE * BOX + int(threadIdx.x % 8 * VEC)};
  }
  __device__ int pixel(int i) const { return first_pixel + threadIdx.x % 32 / 8 + 4 * i; }
  __device__ Place place(Divisor image_pixels, int i) const {
    const auto [row, within] = image_pixels.split(pixel(i));
    return {row, within, channel};
  }
};

/* Turns a box's 32 sums from the tensor cores' layout into those vecs, half of the pixels at a time. */
__device__ void collect_vecs(const float *sums, Vec8 (&vecs)[4]) {
  __shared__ alignas(16) float exchange[MOST_WARPGROUPS * 4][WARP_ROWS / 2][EXCHANGE_PITCH];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < BOX / VEC; j++)
      reinterpret_cast<float2 *>(exchange[warp][lane / 4])[4 * j + lane % 4] = {sums[4 * j + 2 * half],
                                                                                sums[4 * j + 2 * half + 1]};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2; i++)
      vecs[2 * half + i] = Array{exchange[warp][lane / 8 + 4 * i], DT_F32}.load(lane % 8 * VEC);
  }
}

__device__ bool holds(const Tensor &tensor, Place place) {
  return place.row < tensor.rows && place.channel < tensor.channel_pitch;
}

/* What the epilogue needs for a piece. Forward that is biases, the same for all pixels. */
template <bool BACKWARD>
using Fetched = Raw[BACKWARD ? 4 : 1];

template <bool BACKWARD, class Epilogue>
__device__ void fetch_piece(const Reach<BACKWARD> &reach, Piece piece, const Epilogue &epilogue,
                            Fetched<BACKWARD> &fetched) {
#pragma unroll
  for (int i = 0; i < (BACKWARD ? 4 : 1); i++)
    if (const Place place = piece.place(reach.pixels, i); holds(epilogue.out, place))
      fetched[i] = epilogue.fetch(place);
}

template <dt_type TYPE, bool BACKWARD, class Epilogue>
__device__ void put_piece(const Reach<BACKWARD> &reach, Piece piece, const float *sums, Epilogue epilogue,
                          Fetched<BACKWARD> &fetched) {
  Vec8 vecs[4];
  collect_vecs(sums, vecs);
  if constexpr (!BACKWARD) { /* decodes the biases once */
    fetched[0] = encode_f32(epilogue.weights.decode(fetched[0]));
    epilogue.weights = {};
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const Place place = piece.place(reach.pixels, i);
    const Vec8 finished = epilogue.apply(place, vecs[i], fetched[BACKWARD ? i : 0]);
    const size_t at = size_t(unsigned(piece.pixel(i))) * epilogue.out.channel_pitch + place.channel;
    if (holds(epilogue.out, place))
      TYPE == DT_F32 ? epilogue.out.store_in_pairs(at, finished) : epilogue.out.store(at, finished);
  }
}

template <dt_type TYPE, int SIDE, bool BACKWARD, class Epilogue>
__device__ void compute_tile(const Job<BACKWARD> &job, const Tile &tile, uint32_t zeros, Queue &patches,
                             Queue &weights, const Epilogue &epilogue) {
  Square<SIDE> square = {};
#pragma unroll
  for (int box = 0; box < SIDE; box++) {
    square.anchors[box] =
        job.reach.anchor(Piece::of<SIDE>(tile, box * SIDE).first_pixel + threadIdx.x % WARP_ROWS);
    square.anchors[box].pixel -= tile.patch.first;
  }
  /* A piece is fetched while the one before is put, and the first during the products. What has no registers
   * until later, as backward's fp32 values have not, comes as far as L2. */
  constexpr int AHEAD = BACKWARD && TYPE == DT_F32 ? 0 : 1;
  if constexpr (BACKWARD && (SIDE > 1 || AHEAD == 0))
    if (const int pixel = tile.pixel + threadIdx.x;
        pixel < min(tile.pixel + job.tile_pixels, job.reach.targets) &&
        epilogue.activation.kind != ACTIVATION_NONE)
      prefetch_to_l2(epilogue.kept.address(size_t(pixel) * epilogue.out.channel_pitch + tile.channel),
                     value_bytes(TYPE) * min(SIDE * BOX, epilogue.out.channel_pitch - tile.channel));
  Fetched<BACKWARD> fetched[SIDE * SIDE] = {};
  if (AHEAD) fetch_piece(job.reach, Piece::of<SIDE>(tile, 0), epilogue, fetched[0]);

  for (int left = job.source_channels; left > 0; left -= line_values(TYPE), patches.advance()) {
    const uint32_t patch = shared_address(patches.slot());
    patches.await_full();
    square.pin();
    if (left > line_values(TYPE) / 2)
      multiply_patch<TYPE, 4>(job.reach, patch, zeros, weights, square);
    else
      multiply_patch<TYPE, 2>(job.reach, patch, zeros, weights, square);
    square.pin();
    patches.slots.release(patches.at.stage);
  }

  with_specialized<TYPE>(epilogue, [&](const Epilogue &plain) {
#pragma unroll
    for (int box = 0; box < SIDE * SIDE; box++) {
      if (box + AHEAD < SIDE * SIDE)
        fetch_piece(job.reach, Piece::of<SIDE>(tile, box + AHEAD), plain, fetched[box + AHEAD]);
      put_piece<TYPE>(job.reach, Piece::of<SIDE>(tile, box), square.sums[box / SIDE] + box % SIDE * 32, plain,
                      fetched[box]);
    }
  });
}

#endif

template <dt_type TYPE, int SIDE, bool BACKWARD, class Epilogue>
__global__ void __launch_bounds__(SIDE == 1 ? MOST_THREADS : (WIDE_WARPGROUPS + 1) * WARPGROUP_THREADS, 1)
    convolve(const __grid_constant__ CUtensorMap source_map, const __grid_constant__ CUtensorMap weight_map,
             Job<BACKWARD> job, Epilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Slots patch_slots, weight_slots;
  __shared__ alignas(LINE_BYTES) uint32_t zeros[32];
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;
  Queue weights = {weight_slots, boxes, job.weight_slots, SIDE * BOX_BYTES};
  Queue patches = {patch_slots, boxes + weights.count * weights.slot_bytes, job.patch_slots, job.patch_bytes};

  job.side = SIDE; /* as a constant */
  if constexpr (BACKWARD)
    epilogue.out.type = epilogue.kept.type = TYPE; /* known, bf16 takes half the registers */

  const int warp = uniform_warp(), multiplying_warps = job.tile_pixels / (SIDE * WARP_ROWS);
  if (warp == multiplying_warps) {
    prefetch_map(source_map);
    prefetch_map(weight_map);
    zeros[threadIdx.x % 32] = 0;
    patch_slots.init(1, multiplying_warps);
    weight_slots.init(1, multiplying_warps);
  }
  __syncthreads();
  await_previous_kernel();

  if (warp < multiplying_warps) {
    if constexpr (SIDE > 1) take_registers<232>();
    for (int tile = blockIdx.x; tile < job.tiles; tile += gridDim.x)
      compute_tile<TYPE, SIDE>(job, Tile(job, tile), shared_address(zeros), patches, weights, epilogue);
  } else {
    if constexpr (SIDE > 1) give_up_registers<40>();
    if (int(threadIdx.x) > multiplying_warps * 32) return;
    for (int tile = blockIdx.x; tile < job.tiles; tile += gridDim.x)
      copy_tile<TYPE, SIDE>(job, Tile(job, tile), source_map, weight_map, patches, weights);
  }
#endif
}

template <bool BACKWARD>
Job<BACKWARD> job_for(const Device &device, const Sweep &sweep, const Tensor &source, const Tensor &target,
                      int warpgroups, int side) {
  const Reach<BACKWARD> reach(sweep, target.rows);
  const int tile_pixels = warpgroups * side * BOX, tiles_across = divide_up(target.channel_pitch, side * BOX);
  const size_t patch_bytes = reach.patch_bytes(tile_pixels);
  const size_t room = room_for_boxes(device, STATIC_BYTES);
  const size_t patches =
      std::min<size_t>((room - LEAST_WEIGHTS_BYTES) / patch_bytes, sweep.taps() == 1 ? 4 : 2);
  return {reach,
          source.channel_pitch,
          (BACKWARD ? target : source).channel_pitch,
          side,
          divide_up(reach.targets, tile_pixels) * tiles_across,
          tile_pixels,
          tiles_across,
          int(patches),
          int(patch_bytes),
          int(std::min<size_t>((room - patches * patch_bytes) / (side * BOX_BYTES), MOST_SLOTS))};
}

/* Large tiles read the weights least and keep the tensor cores busiest; small ones fill a GPU sooner. A short
 * product is nearly all epilogue, which runs faster with the narrow tiles' three warpgroups. */
template <bool BACKWARD>
Job<BACKWARD> choose_job(const Device &device, const Sweep &sweep, const Tensor &source,
                         const Tensor &target) {
  auto cost = [&](const Job<BACKWARD> &job) {
    const int of_tile = job.side == 1 ? job.tile_pixels + BOX : job.side * job.tile_pixels;
    return size_t(divide_up(job.tiles, device.multiprocessors)) * of_tile;
  };
  Job<BACKWARD> best = job_for<BACKWARD>(device, sweep, source, target, 1, 1);
  auto consider = [&](int warpgroups, int side) {
    const Job<BACKWARD> job = job_for<BACKWARD>(device, sweep, source, target, warpgroups, side);
    if (job.patch_slots >= side && cost(job) <= cost(best)) best = job;
  };
  for (int warpgroups = 2; warpgroups <= MOST_WARPGROUPS; warpgroups++) consider(warpgroups, 1);
  if (sweep.taps() * source.channel_pitch >= 4 * BOX) consider(WIDE_WARPGROUPS, 2);
  return best;
}

template <dt_type TYPE, bool BACKWARD, class Epilogue>
auto kernel_for(int side) {
  return side == 1 ? convolve<TYPE, 1, BACKWARD, Epilogue> : convolve<TYPE, 2, BACKWARD, Epilogue>;
}

template <bool BACKWARD, class Epilogue>
dt_status run(const Stream &stream, const Sweep &sweep, const Tensor &source, const Matrix &weights,
              const Epilogue &epilogue) {
  const Job<BACKWARD> job = choose_job<BACKWARD>(*stream.device, sweep, source, epilogue.out);
  const int blocks = std::min(job.tiles, stream.device->multiprocessors);
  CUtensorMap source_map, weight_map;
  DT_TRY(map_pixels(&source_map, source));
  DT_TRY(map_matrix(&weight_map, weights, (BACKWARD ? source : epilogue.out).channel_pitch,
                    sweep.taps() * job.tap_pitch));
  const int copying_threads = job.side == 1 ? 32 : WARPGROUP_THREADS; /* which trade registers as a whole */
  const Grid grid = {
      unsigned(blocks), unsigned(job.tile_pixels / (job.side * BOX) * WARPGROUP_THREADS + copying_threads),
      size_t(SWIZZLE_BYTES + job.weight_slots * job.side * BOX_BYTES + job.patch_slots * job.patch_bytes)};
  const auto kernel = source.type == DT_BF16 ? kernel_for<DT_BF16, BACKWARD, Epilogue>(job.side)
                                             : kernel_for<DT_F32, BACKWARD, Epilogue>(job.side);
  return launch(stream, grid, kernel, source_map, weight_map, job, epilogue);
}

} // namespace

bool implicit_fits(const Device &device, const Sweep &sweep, int rows) {
  const size_t pixels = std::max(size_t(sweep.y.in) * sweep.x.in, size_t(sweep.y.out) * sweep.x.out);
  if (!device.has_warpgroup_mma || std::max(sweep.y.size, sweep.x.size) >= ACROSS_BITS || rows * pixels >> 30)
    return false;
  return std::max(Reach<false>(sweep, rows).patch_bytes(BOX), Reach<true>(sweep, rows).patch_bytes(BOX)) <=
         room_for_boxes(device, STATIC_BYTES) - LEAST_WEIGHTS_BYTES;
}

std::string implicit_tiles(const Device &device, const Sweep &sweep, const Tensor &source,
                           const Tensor &target, bool backward) {
  auto name = [](const auto &job) {
    return std::to_string(job.tile_pixels) + "x" + std::to_string(job.side * BOX);
  };
  return backward ? name(choose_job<true>(device, sweep, source, target))
                  : name(choose_job<false>(device, sweep, source, target));
}

dt_status implicit_forward(const Stream &stream, const Sweep &sweep, const Tensor &images,
                           const Matrix &weights, const ForwardEpilogue &epilogue) {
  return run<false>(stream, sweep, images, weights, epilogue);
}

dt_status implicit_dgrad(const Stream &stream, const Sweep &sweep, const Tensor &errors,
                         const Matrix &weights, const BackwardEpilogue &epilogue) {
  return run<true>(stream, sweep, errors, weights, epilogue);
}
