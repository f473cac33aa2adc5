/* The weights' gradient: sums[tap, input channel][output channel] over the output's pixels.
 *
 * A warp owns one to three *strips*, each 16 input channels of one tap by 64 output channels. With three, a
 * block holds a whole 3x3 window. A block's strips share a patch of 64 channels, and it goes through its part
 * of the pixels a RUN at a time. */
#include "kernels/cuda/image/implicit.cuh"

#include "kernels/cuda/image/patch.cuh"

#include <algorithm>

namespace {

enum { MOST_STRIPS = 3, RUN = 2 * BOX, MOST_RUNS = 5, ERRORS_BYTES = RUN / BOX * BOX_BYTES };
enum { STATIC_BYTES = 1024 + MOST_RUNS * RUN * sizeof(Anchor) };

/* blockIdx.x is a group of strips and a box of input channels, y a box of output channels, and z a part. */
struct Job {
  Reach<false> reach;
  int in_channels, out_channels;
  int strips_per_tap, groups, warpgroups, strips; /* the last for each warp */
  int runs, parts;
  int neighbours;        /* blocks on a multiprocessor: a lone warpgroup could not keep it busy */
  int slots, slot_bytes; /* a slot holds a run's errors and then its patch */

  dim3 blocks() const {
    return dim3(groups * divide_up<int>(in_channels, BOX), divide_up<int>(out_channels, BOX), parts);
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  alignas(PIXEL_BYTES) uint32_t zeros[32], ones[32];
  Slots slots;
  Anchor anchors[MOST_RUNS][RUN];
};

__device__ Span runs_of_block(const Job &job) {
  return {int(size_t(job.runs) * blockIdx.z / gridDim.z),
          int(size_t(job.runs) * (blockIdx.z + 1) / gridDim.z)};
}

/* By one warpgroup, which works out the run's anchors while its copies fly. */
__device__ void copy_runs(const Job &job, const CUtensorMap &image_map, const CUtensorMap &error_map,
                          Shared &shared, char *boxes) {
  static_assert(RUN == WARPGROUP_THREADS, "a thread for each anchor");
  const int thread = threadIdx.x % RUN, in_channel = blockIdx.x / job.groups * BOX;
  const Span runs = runs_of_block(job);
  Cursor at;
  for (int first = runs.first * RUN; first < runs.end * RUN; first += RUN, at.advance(job.slots)) {
    const Span patch = job.reach.patch(first, min(first + RUN, job.reach.targets) - 1);
    char *slot = boxes + at.stage * job.slot_bytes;
    Barrier &landed = shared.slots.landed[at.stage];
    shared.slots.used[at.stage].wait(at.parity ^ 1);
    if (thread == 0) {
      copy_patch(slot + ERRORS_BYTES, image_map, in_channel, patch, landed, ERRORS_BYTES);
      for (int box = 0; box < RUN / BOX; box++)
        copy_box(slot + box * BOX_BYTES, error_map, blockIdx.y * BOX, first + box * BOX, landed);
    }
    const Anchor anchor = job.reach.anchor(first + thread);
    shared.anchors[at.stage][thread] = {anchor.pixel - patch.first, anchor.bits};
    landed.arrive();
  }
}

struct Strip {
  int tap_index; /* from the window's count of taps on, a strip is spare */
  int channel;   /* in the patch */
  Tap tap;
};

__device__ Strip strip_of_warp(const Job &job, int which) {
  const Sweep &sweep = job.reach.sweep;
  const int index = (blockIdx.x % job.groups * job.warpgroups * 4 + uniform_warp()) * job.strips + which;
  const int tap = index / job.strips_per_tap, channel = index % job.strips_per_tap * SLICE;
  if (tap >= sweep.taps()) return {tap, channel, {0, ~0u}};
  return {tap, channel, job.reach.tap(tap / sweep.x.size, tap % sweep.x.size)};
}

/* Adds the products over a run, as many slices at a time as there are registers for. Other warpgroups fill
 * the time in which it loads. */
template <int STRIPS>
__device__ void multiply_run(const Strip (&strips)[STRIPS], const Anchor *anchors, const char *slot,
                             uint32_t zeros, float (&sums)[STRIPS][32]) {
  constexpr int SLICES = STRIPS == MOST_STRIPS ? 2 : 4;
  const int lane = threadIdx.x % 32;
  const uint32_t patch = shared_address(slot + ERRORS_BYTES);
#pragma unroll 1
  for (int first = 0; first < RUN; first += SLICES * SLICE) {
    Anchor anchor[SLICES];
    Fragment operand[SLICES][STRIPS];
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      anchor[slice] = anchors[first + slice * SLICE + lane / 16 * 8 + lane % 8];
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
      for (int i = 0; i < STRIPS; i++)
        operand[slice][i] = load_fragment<true>(patch_address(patch, zeros, anchor[slice], strips[i].tap,
                                                              strips[i].channel / OCTET + lane / 8 % 2));
    warpgroup_begin();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
      for (int i = 0; i < STRIPS; i++)
        warpgroup_multiply<true>(sums[i], operand[slice][i],
                                 describe_operand<true>(slot + first * PIXEL_BYTES, slice));
    warpgroup_commit();
    warpgroup_wait<0>();
  }
}

__device__ void sum_errors_of_run(const char *errors, const void *ones, float (&sums)[4]) {
  warpgroup_begin();
#pragma unroll
  for (int slice = 0; slice < RUN / SLICE; slice++)
    warpgroup_sum_rows(sums, describe_operand<true>(errors, slice), ones);
  warpgroup_commit();
  warpgroup_wait<0>();
}

__device__ void store_strip(const Job &job, const Strip &strip, const float (&sums)[32], float *part) {
  const int lane = threadIdx.x % 32, taps = job.reach.sweep.taps(), pitch = taps * job.in_channels;
  const int in = blockIdx.x / job.groups * BOX + strip.channel + lane / 4,
            out = blockIdx.y * BOX + lane % 4 * 2;
  if (strip.tap_index >= taps) return;
  float *corner = part + strip.tap_index * job.in_channels;
#pragma unroll
  for (int i = 0; i < 32; i++) {
    const int column = in + i % 4 / 2 * 8, row = out + i / 4 * 8 + i % 2;
    if (column < job.in_channels && row < job.out_channels) corner[row * pitch + column] = sums[i];
  }
}

__device__ void store_biases(const Job &job, const float (&sums)[4], float *part) {
  float *biases = part + job.out_channels * job.reach.sweep.taps() * job.in_channels;
  const int lane = threadIdx.x % 32, out = blockIdx.y * BOX + threadIdx.x / 32 * SLICE + lane / 4;
#pragma unroll
  for (int half = 0; half < 2; half++)
    if (lane % 4 == 0 && out + 8 * half < job.out_channels) biases[out + 8 * half] = sums[2 * half];
}

/* The first warpgroup that sees a box of errors also sums them, which is the biases' gradient. */
template <int STRIPS>
__device__ void sum_runs(const Job &job, Shared &shared, const char *boxes, float *part) {
  const bool sums_biases = blockIdx.x == 0 && uniform_warp() < 4;
  Strip strips[STRIPS];
  float sums[STRIPS][32] = {}, bias_sums[4] = {};
#pragma unroll
  for (int i = 0; i < STRIPS; i++) strips[i] = strip_of_warp(job, i), pin_sums(sums[i]);
  pin_sums(bias_sums);

  const Span runs = runs_of_block(job);
  Cursor at;
  for (int run = runs.first; run < runs.end; run++, at.advance(job.slots)) {
    const char *slot = boxes + at.stage * job.slot_bytes;
    shared.slots.landed[at.stage].wait(at.parity);
    multiply_run(strips, shared.anchors[at.stage], slot, shared_address(shared.zeros), sums);
    if (sums_biases) sum_errors_of_run(slot, shared.ones, bias_sums);
    shared.slots.release(at.stage);
  }
#pragma unroll
  for (int i = 0; i < STRIPS; i++) pin_sums(sums[i]), store_strip(job, strips[i], sums[i], part);
  pin_sums(bias_sums);
  if (sums_biases) store_biases(job, bias_sums, part);
}

#endif

template <int STRIPS>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    correlate(const __grid_constant__ CUtensorMap image_map, const __grid_constant__ CUtensorMap error_map,
              Job job, Parts parts) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Shared shared;
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;

  const bool copies = uniform_warp() >= job.warpgroups * 4;
  if (threadIdx.x < 32) {
    prefetch_map(image_map);
    prefetch_map(error_map);
    shared.zeros[threadIdx.x % 32] = 0;
    shared.ones[threadIdx.x % 32] = encode_bf16_pair(1.f, 1.f);
    publish_shared();
    shared.slots.init(1 + RUN, job.warpgroups * 4); /* the copies' announcement, and each anchor */
  }
  __syncthreads();
  await_previous_kernel();

  if (copies) {
    if constexpr (STRIPS == MOST_STRIPS) give_up_registers<32>();
    copy_runs(job, image_map, error_map, shared, boxes);
  } else {
    if constexpr (STRIPS == MOST_STRIPS) take_registers<160>();
    sum_runs<STRIPS>(job, shared, boxes, parts.values + size_t(blockIdx.z) * parts.size);
  }
#endif
}

Job job_for(const Device &device, const Sweep &sweep, const Tensor &images, const Tensor &errors,
            int strips) {
  const Reach<false> reach(sweep, errors.rows);
  const int strips_per_tap = divide_up<int>(std::min<int>(images.channel_pitch, BOX), SLICE);
  const int warpgroups = divide_up(sweep.taps() * strips_per_tap, 4 * strips);
  const int groups = divide_up<int>(warpgroups, MOST_WARPGROUPS);
  const size_t slot_bytes = ERRORS_BYTES + reach.patch_bytes(RUN);
  const size_t room = room_for_boxes(device, STATIC_BYTES), half_room = room - device.shared_bytes / 2 - 1024;
  const bool paired = warpgroups == 1 && half_room >= 2 * slot_bytes;
  return {reach,
          images.channel_pitch,
          errors.channel_pitch,
          strips_per_tap,
          groups,
          divide_up(warpgroups, groups),
          strips,
          divide_up<int>(reach.targets, RUN),
          1,
          paired ? 2 : 1,
          int(std::min<size_t>((paired ? half_room : room) / slot_bytes, MOST_RUNS)),
          int(slot_bytes)};
}

/* A rough count of cycles. More parts fill the GPU, but each is written and read again. */
size_t cost_of(const Device &device, const Job &job) {
  const dim3 blocks = job.blocks();
  const size_t waves =
      divide_up<size_t>(size_t(blocks.x) * blocks.y * blocks.z, device.multiprocessors * job.neighbours);
  const size_t per_run = 256 * job.strips * std::max(job.warpgroups, 2) + 200,
               per_block = 2000 + 1000 * job.strips;
  const size_t per_part = size_t(job.reach.sweep.taps()) * job.in_channels * job.out_channels / 400;
  return waves * (divide_up(job.runs, job.parts) * per_run + per_block) + job.parts * per_part;
}

Job choose_job(const Device &device, const Sweep &sweep, const Tensor &images, const Tensor &errors) {
  Job best = job_for(device, sweep, images, errors, 1);
  for (int strips = 1; strips <= MOST_STRIPS; strips++)
    for (Job job = job_for(device, sweep, images, errors, strips);
         job.parts <= std::min(job.runs, device.multiprocessors * job.neighbours); job.parts++)
      if (cost_of(device, job) < cost_of(device, best)) best = job;
  return best;
}

} // namespace

GradientCut implicit_gradient_cut(const Device &device, const Sweep &sweep, const Tensor &images,
                                  const Tensor &errors) {
  const Job job = choose_job(device, sweep, images, errors);
  return {job.parts, job.strips};
}

dt_status implicit_gradient(const Lane &lane, const Sweep &sweep, const Tensor &images, const Tensor &errors,
                            const Parts &parts) {
  const decltype(&correlate<1>) kernels[MOST_STRIPS] = {correlate<1>, correlate<2>, correlate<3>};
  const Job job = choose_job(*lane.device, sweep, images, errors);
  CUtensorMap image_map, error_map;
  DT_TRY(map_pixels(&image_map, images));
  DT_TRY(map_pixels(&error_map, errors));
  const Grid grid = {job.blocks(), unsigned((job.warpgroups + 1) * WARPGROUP_THREADS),
                     size_t(SWIZZLE_BYTES + job.slots * job.slot_bytes)};
  return launch(lane, grid, kernels[job.strips - 1], image_map, error_map, job, parts);
}
