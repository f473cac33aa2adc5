/* Forward and backward, which differ only in their Reach and in which way the weights are read.
 *
 * A block takes tile after tile of 64 channels by 64 target pixels a warpgroup. One thread keeps patches and
 * each tap's box of weights coming, and so starts on the next tile while the sink still takes this one. */
#include "kernels/cuda/image/implicit.cuh"

#include "kernels/cuda/image/patch.cuh"
#include "kernels/cuda/image/plain_sink.cuh"

#include <algorithm>

namespace {

enum {
  EXCHANGE_PITCH = BOX + OCTET, /* spreads the pixels that a warp writes together over the banks */
  STATIC_BYTES = 1024 + MOST_WARPGROUPS * 4 * SLICE / 2 * EXCHANGE_PITCH * sizeof(float),
  LEAST_WEIGHTS_BYTES = 6 * BOX_BYTES,
};

template <bool BACKWARD>
struct Job {
  Reach<BACKWARD> reach;
  int source_channels, tap_pitch;
  int tiles, tile_pixels;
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
    channel = across * BOX;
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

template <bool BACKWARD>
__device__ void copy_tile(const Job<BACKWARD> &job, const Tile &tile, const CUtensorMap &source_map,
                          const CUtensorMap &weight_map, Queue &patches, Queue &weights) {
  for (int channel = 0; channel < job.source_channels; channel += BOX, patches.advance()) {
    patches.await_free();
    copy_patch(patches.slot(), source_map, channel, tile.patch, patches.landed());
    const int in = BACKWARD ? tile.channel : channel, out = BACKWARD ? channel : tile.channel;
    for (int tap = 0; tap < job.reach.sweep.taps(); tap++, weights.advance()) {
      weights.await_free();
      weights.landed().arrive_expecting(BOX_BYTES);
      copy_box(weights.slot(), weight_map, tap * job.tap_pitch + in, out, weights.landed());
    }
  }
}

/* Adds the products of every tap over the first SLICES of a patch's channels. One tap's operand is loaded
 * while the one before is multiplied. */
template <int SLICES, bool BACKWARD>
__device__ void multiply_patch(const Reach<BACKWARD> &reach, Anchor anchor, uint32_t patch, uint32_t zeros,
                               Queue &weights, float (&sums)[32]) {
  int down = 0, across = 0, running = -1;
  auto multiply_tap = [&](Fragment(&operand)[SLICES]) {
    const uint32_t address =
        patch_address(patch, zeros, anchor, reach.tap(down, across), threadIdx.x / 16 % 2);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      operand[slice] = load_fragment<false>(address ^ slice * SLICE * 2);
    weights.await_full();
    warpgroup_begin();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      warpgroup_multiply<BACKWARD>(sums, operand[slice], describe_operand<BACKWARD>(weights.slot(), slice));
    warpgroup_commit();
    warpgroup_wait<1>();
    if (running >= 0) weights.slots.release(running);
    running = weights.at.stage;
    weights.advance();
    if (++across == reach.sweep.x.size) across = 0, down++;
    return down < reach.sweep.y.size;
  };

  Fragment even[SLICES], odd[SLICES];
  while (multiply_tap(even) && multiply_tap(odd)) {
  }
  warpgroup_wait<0>();
  weights.slots.release(running);
}

/* The i-th of a thread's four octets of a tile: the same channels of every fourth pixel of its warp's. */
__device__ int pixel_in_tile(int i) { return threadIdx.x / 32 * SLICE + threadIdx.x % 32 / 8 + 4 * i; }

template <bool BACKWARD>
__device__ Place place_in_tile(const Reach<BACKWARD> &reach, const Tile &tile, int i) {
  const auto [row, pixel] = reach.pixels.split(tile.pixel + pixel_in_tile(i));
  return {row, pixel, tile.channel + int(threadIdx.x % 8 * OCTET)};
}

/* Turns the tensor cores' layout into those octets, half of a warp's pixels at a time. */
__device__ void collect_octets(const float (&sums)[32], Octet (&octets)[4]) {
  __shared__ alignas(16) float exchange[MOST_WARPGROUPS * 4][SLICE / 2][EXCHANGE_PITCH];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < BOX / OCTET; j++)
      reinterpret_cast<float2 *>(exchange[warp][lane / 4])[4 * j + lane % 4] = {sums[4 * j + 2 * half],
                                                                                sums[4 * j + 2 * half + 1]};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2; i++)
      octets[2 * half + i] = Array{exchange[warp][lane / 8 + 4 * i], DT_F32}.load(lane % 8 * OCTET);
  }
}

__device__ bool holds(const Tensor &tensor, Place place) {
  return place.row < tensor.rows && place.channel < tensor.channel_pitch;
}

template <bool BACKWARD, class Sink>
__device__ void compute_tile(const Job<BACKWARD> &job, const Tile &tile, uint32_t zeros, Queue &patches,
                             Queue &weights, const Sink &sink) {
  Anchor anchor = job.reach.anchor(tile.pixel + threadIdx.x / 32 * SLICE + threadIdx.x % SLICE);
  anchor.pixel -= tile.patch.first;
  /* What the sink needs arrives during the products. Forward that is biases, the same for all pixels. */
  constexpr int FETCHES = BACKWARD ? 4 : 1;
  Raw fetched[FETCHES] = {};
#pragma unroll
  for (int i = 0; i < FETCHES; i++)
    if (const Place place = place_in_tile(job.reach, tile, i); holds(sink.out, place))
      fetched[i] = sink.fetch(place);

  float sums[32] = {};
  for (int left = job.source_channels; left > 0; left -= BOX, patches.advance()) {
    const uint32_t patch = shared_address(patches.slot());
    patches.await_full();
    pin_sums(sums);
    if (left > 2 * SLICE)
      multiply_patch<4>(job.reach, anchor, patch, zeros, weights, sums);
    else
      multiply_patch<2>(job.reach, anchor, patch, zeros, weights, sums);
    pin_sums(sums);
    patches.slots.release(patches.at.stage);
  }

  Octet octets[4];
  collect_octets(sums, octets);
  Sink last = sink;
  if constexpr (!BACKWARD) { /* decodes the biases once */
    fetched[0] = encode_f32(sink.weights.decode(fetched[0]));
    last.weights = {};
  }
  with_plain_sink(last, [&](const Sink &plain) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const Place place = place_in_tile(job.reach, tile, i);
      const Octet finished = plain.finish(place, octets[i], fetched[i % FETCHES]);
      const size_t pixel = unsigned(tile.pixel + pixel_in_tile(i));
      if (holds(plain.out, place)) plain.out.store(pixel * plain.out.channel_pitch + place.channel, finished);
    }
  });
}

#endif

template <bool BACKWARD, class Sink>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    convolve(const __grid_constant__ CUtensorMap source_map, const __grid_constant__ CUtensorMap weight_map,
             Job<BACKWARD> job, Sink sink) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Slots patch_slots, weight_slots;
  __shared__ alignas(PIXEL_BYTES) uint32_t zeros[32];
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;
  Queue weights = {weight_slots, boxes, job.weight_slots, BOX_BYTES};
  Queue patches = {patch_slots, boxes + job.weight_slots * BOX_BYTES, job.patch_slots, job.patch_bytes};

  if constexpr (BACKWARD) sink.out.type = sink.values.type = DT_BF16; /* known, it halves what is fetched */

  const bool copies = uniform_warp() == int(blockDim.x / 32 - 1);
  if (copies) {
    prefetch_map(source_map);
    prefetch_map(weight_map);
    zeros[threadIdx.x % 32] = 0;
    patch_slots.init(1, blockDim.x / 32 - 1);
    weight_slots.init(1, blockDim.x / 32 - 1);
  }
  __syncthreads();
  await_previous_kernel();

  if (!copies) {
    for (int tile = blockIdx.x; tile < job.tiles; tile += gridDim.x)
      compute_tile(job, Tile(job, tile), shared_address(zeros), patches, weights, sink);
  } else if (threadIdx.x % 32 == 0) {
    for (int tile = blockIdx.x; tile < job.tiles; tile += gridDim.x)
      copy_tile(job, Tile(job, tile), source_map, weight_map, patches, weights);
  }
#endif
}

template <bool BACKWARD>
Job<BACKWARD> job_for(const Device &device, const Sweep &sweep, const Tensor &source, const Tensor &target,
                      int warpgroups) {
  const Reach<BACKWARD> reach(sweep, target.rows);
  const int tile_pixels = warpgroups * BOX, tiles_across = divide_up<int>(target.channel_pitch, BOX);
  const size_t patch_bytes = reach.patch_bytes(tile_pixels);
  const size_t room = room_for_boxes(device, STATIC_BYTES);
  const size_t patches =
      std::min<size_t>((room - LEAST_WEIGHTS_BYTES) / patch_bytes, sweep.taps() == 1 ? 4 : 2);
  return {reach,
          source.channel_pitch,
          (BACKWARD ? target : source).channel_pitch,
          divide_up(reach.targets, tile_pixels) * tiles_across,
          tile_pixels,
          tiles_across,
          int(patches),
          int(patch_bytes),
          int(std::min<size_t>((room - patches * patch_bytes) / BOX_BYTES, MOST_SLOTS))};
}

/* Tall tiles read the weights least and keep the tensor cores busiest; short ones fill a GPU sooner. */
template <bool BACKWARD>
Job<BACKWARD> choose_job(const Device &device, const Sweep &sweep, const Tensor &source,
                         const Tensor &target) {
  auto cost = [&](const Job<BACKWARD> &job) {
    return size_t(divide_up(job.tiles, device.multiprocessors)) * (job.tile_pixels + BOX);
  };
  Job<BACKWARD> best = job_for<BACKWARD>(device, sweep, source, target, 1);
  for (int warpgroups = 2; warpgroups <= MOST_WARPGROUPS; warpgroups++) {
    const Job<BACKWARD> job = job_for<BACKWARD>(device, sweep, source, target, warpgroups);
    if (job.patch_slots > 0 && cost(job) <= cost(best)) best = job;
  }
  return best;
}

template <bool BACKWARD, class Sink>
dt_status run(const Lane &lane, const Sweep &sweep, const Tensor &source, Array weights, const Sink &sink) {
  const Job<BACKWARD> job = choose_job<BACKWARD>(*lane.device, sweep, source, sink.out);
  const int pitch = sweep.taps() * job.tap_pitch, blocks = std::min(job.tiles, lane.device->multiprocessors);
  CUtensorMap source_map, weight_map;
  DT_TRY(map_pixels(&source_map, source));
  DT_TRY(map_matrix(&weight_map, {weights, pitch}, (BACKWARD ? source : sink.out).channel_pitch, pitch));
  const Grid grid = {
      unsigned(blocks), unsigned(job.tile_pixels / BOX * WARPGROUP_THREADS + 32),
      size_t(SWIZZLE_BYTES + job.weight_slots * BOX_BYTES + job.patch_slots * job.patch_bytes)};
  return launch(lane, grid, convolve<BACKWARD, Sink>, source_map, weight_map, job, sink);
}

} // namespace

bool implicit_fits(const Device &device, const Sweep &sweep, int rows) {
  const size_t pixels = std::max(size_t(sweep.y.in) * sweep.x.in, size_t(sweep.y.out) * sweep.x.out);
  if (!device.has_warpgroup_mma || std::max(sweep.y.size, sweep.x.size) >= ACROSS_BITS || rows * pixels >> 30)
    return false;
  /* The gradient's runs are two boxes long, and it needs less room beside them. */
  return std::max(Reach<false>(sweep, rows).patch_bytes(2 * BOX),
                  Reach<true>(sweep, rows).patch_bytes(BOX)) <=
         room_for_boxes(device, STATIC_BYTES) - LEAST_WEIGHTS_BYTES;
}

dt_status implicit_forward(const Lane &lane, const Sweep &sweep, const Tensor &images, Array weights,
                           const Activate &sink) {
  return run<false>(lane, sweep, images, weights, sink);
}

dt_status implicit_backward(const Lane &lane, const Sweep &sweep, const Tensor &errors, Array weights,
                            const Backpropagate &sink) {
  return run<true>(lane, sweep, errors, weights, sink);
}
