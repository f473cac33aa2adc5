/* The weights' gradient: sums[tap, input channel][output channel] over the output's pixels.
 *
 * A warp owns STRIPS *strips*, each 16 input channels of one tap by 64 output channels. The strip after the
 * last reads ones in place of an image, which gives the biases' gradient. A block's strips share a patch of
 * 64 channels, and it goes through its part of the pixels a RUN at a time. */
#include "kernels/cuda/image/implicit.cuh"

#include "kernels/cuda/image/patch.cuh"

#include <algorithm>

namespace {

enum { STRIPS = 2, RUN = 2 * BOX, MOST_RUNS = 5, ERRORS_BYTES = RUN / BOX * BOX_BYTES };
enum { STATIC_BYTES = 1024 + MOST_RUNS * RUN * sizeof(Anchor) };

/* blockIdx.x is a group of strips and a box of input channels, y a box of output channels, and z a part. */
struct Job {
  Reach<false> reach;
  int in_channels, out_channels;
  int strips_per_tap, groups, warpgroups;
  int runs;
  int neighbours;        /* blocks on a multiprocessor: a lone warpgroup could not keep it busy */
  int slots, slot_bytes; /* a slot holds a run's errors and then its patch */

  dim3 blocks(int parts) const {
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
  int tap_index; /* the biases' strip has the window's count of taps; later ones are spare */
  int channel;   /* in the patch */
  Tap tap;
  uint32_t blank;
};

__device__ Strip strip_of_warp(const Job &job, const Shared &shared, int which) {
  const Sweep &sweep = job.reach.sweep;
  const int index = (blockIdx.x % job.groups * job.warpgroups * 4 + threadIdx.x / 32) * STRIPS + which;
  const int tap = index / job.strips_per_tap, channel = index % job.strips_per_tap * SLICE;
  if (tap >= sweep.taps()) return {tap, channel, {0, ~0u}, shared_address(shared.ones)};
  return {tap, channel, job.reach.tap(tap / sweep.x.size, tap % sweep.x.size), shared_address(shared.zeros)};
}

/* Adds the products over one box of pixels. Other warpgroups fill the time in which it loads. */
__device__ void multiply_box(const Strip (&strips)[STRIPS], const Anchor *anchors, uint32_t patch,
                             const char *errors, float (&sums)[STRIPS][32]) {
  const int lane = threadIdx.x % 32;
  Anchor anchor[BOX / SLICE];
  Fragment operand[BOX / SLICE][STRIPS];
#pragma unroll
  for (int slice = 0; slice < BOX / SLICE; slice++)
    anchor[slice] = anchors[slice * SLICE + lane / 16 * 8 + lane % 8];
#pragma unroll
  for (int slice = 0; slice < BOX / SLICE; slice++)
#pragma unroll
    for (int i = 0; i < STRIPS; i++)
      operand[slice][i] = load_fragment<true>(patch_address(
          patch, strips[i].blank, anchor[slice], strips[i].tap, strips[i].channel / OCTET + lane / 8 % 2));
  warpgroup_begin();
#pragma unroll
  for (int slice = 0; slice < BOX / SLICE; slice++)
#pragma unroll
    for (int i = 0; i < STRIPS; i++)
      warpgroup_multiply<true>(sums[i], operand[slice][i], describe_operand<true>(errors, slice));
  warpgroup_commit();
  warpgroup_wait<0>();
}

__device__ void store_strip(const Job &job, const Strip &strip, const float (&sums)[32], float *part) {
  const int lane = threadIdx.x % 32, taps = job.reach.sweep.taps(), pitch = taps * job.in_channels;
  const int in = blockIdx.x / job.groups * BOX + strip.channel + lane / 4,
            out = blockIdx.y * BOX + lane % 4 * 2;
  /* The biases are one more column of the matrix, stored apart. */
  const bool biases = strip.tap_index == taps;
  const int in_end = biases ? 1 : strip.tap_index < taps ? job.in_channels : 0, stride = biases ? 1 : pitch;
  float *corner = part + (biases ? job.out_channels * pitch : strip.tap_index * job.in_channels);
#pragma unroll
  for (int i = 0; i < 32; i++) {
    const int column = in + i % 4 / 2 * 8, row = out + i / 4 * 8 + i % 2;
    if (column < in_end && row < job.out_channels) corner[row * stride + column] = sums[i];
  }
}

__device__ void sum_runs(const Job &job, Shared &shared, const char *boxes, float *part) {
  Strip strips[STRIPS];
  float sums[STRIPS][32] = {};
#pragma unroll
  for (int i = 0; i < STRIPS; i++) strips[i] = strip_of_warp(job, shared, i), pin_sums(sums[i]);

  const Span runs = runs_of_block(job);
  Cursor at;
  for (int run = runs.first; run < runs.end; run++, at.advance(job.slots)) {
    const char *slot = boxes + at.stage * job.slot_bytes;
    shared.slots.landed[at.stage].wait(at.parity);
#pragma unroll 1
    for (int box = 0; box < RUN / BOX; box++)
      multiply_box(strips, shared.anchors[at.stage] + box * BOX, shared_address(slot + ERRORS_BYTES),
                   slot + box * BOX_BYTES, sums);
    shared.slots.release(at.stage);
  }
#pragma unroll
  for (int i = 0; i < STRIPS; i++) pin_sums(sums[i]), store_strip(job, strips[i], sums[i], part);
}

#endif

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
    shared.slots.init(1 + RUN, job.warpgroups * 4); /* the copies' announcement, and each anchor */
  }
  __syncthreads();
  await_previous_kernel();

  if (copies)
    copy_runs(job, image_map, error_map, shared, boxes);
  else
    sum_runs(job, shared, boxes, parts.values + size_t(blockIdx.z) * parts.size);
#endif
}

Job job_for(const Device &device, const Sweep &sweep, const Tensor &images, const Tensor &errors) {
  const Reach<false> reach(sweep, errors.rows);
  const int strips_per_tap = divide_up<int>(std::min<int>(images.channel_pitch, BOX), SLICE);
  const int warpgroups = divide_up(sweep.taps() * strips_per_tap + 1, 4 * STRIPS);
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
          divide_up<int>(reach.targets, RUN),
          paired ? 2 : 1,
          int(std::min<size_t>((paired ? half_room : room) / slot_bytes, MOST_RUNS)),
          int(slot_bytes)};
}

} // namespace

/* More parts fill the GPU, but each is written and read again. Costs are rough counts of cycles. */
int implicit_gradient_parts(const Device &device, const Sweep &sweep, const Tensor &images,
                            const Tensor &errors) {
  const Job job = job_for(device, sweep, images, errors);
  const size_t blocks = size_t(job.blocks(1).x) * job.blocks(1).y;
  const size_t per_run = 512 * std::max(job.warpgroups, 2), per_block = 4000;
  const size_t per_part = size_t(sweep.taps()) * job.in_channels * job.out_channels / 400;
  const int places = device.multiprocessors * job.neighbours;
  auto cost = [&](int parts) {
    const size_t waves = divide_up<size_t>(blocks * parts, places);
    return waves * (divide_up(job.runs, parts) * per_run + per_block) + parts * per_part;
  };
  int best = 1;
  for (int parts = 2; parts <= std::min(job.runs, places); parts++)
    if (cost(parts) < cost(best)) best = parts;
  return best;
}

dt_status implicit_gradient(const Lane &lane, const Sweep &sweep, const Tensor &images, const Tensor &errors,
                            const Parts &parts) {
  const Job job = job_for(*lane.device, sweep, images, errors);
  CUtensorMap image_map, error_map;
  DT_TRY(map_pixels(&image_map, images));
  DT_TRY(map_pixels(&error_map, errors));
  const Grid grid = {job.blocks(parts.count), unsigned((job.warpgroups + 1) * WARPGROUP_THREADS),
                     size_t(SWIZZLE_BYTES + job.slots * job.slot_bytes)};
  return launch(lane, grid, correlate, image_map, error_map, job, parts);
}
