/* The weights' gradient: sums[tap, input channel][output channel] over the output's pixels.
 *
 * A warp owns one to three *strips*, each 16 input channels of one tap by 64 output channels. With three, a
 * block holds a whole 3x3 window. A block's strips share a patch of 64 channels, which in tf32 is two
 * *planes* of 32, and it goes through its part of the pixels a RUN at a time. */
#include "kernels/cuda/hopper/implicit_gemm.cuh"

#include "kernels/cuda/hopper/patch.cuh"

#include <algorithm>

namespace {

enum { MOST_STRIPS = 3, RUN = 2 * BOX, MOST_RUNS = 5 };
enum { STATIC_BYTES = 1024 + MOST_RUNS * RUN * sizeof(Anchor) };

__host__ __device__ constexpr int errors_bytes(dt_type type) { return RUN * BOX * value_bytes(type); }

/* blockIdx.x is a group of strips and a box of input channels, y a box of output channels, and z a part. */
struct Job {
  Reach<false> reach;
  int in_channels, out_channels;
  int strips_per_tap, groups, warpgroups, strips; /* the last for each warp */
  int runs, parts;
  int neighbours; /* blocks on a multiprocessor: a lone warpgroup could not keep it busy */
  int planes, plane_bytes;
  int slots, slot_bytes; /* a slot holds a run's errors and then its planes */

  dim3 blocks() const {
    return dim3(groups * divide_up<int>(in_channels, BOX), divide_up<int>(out_channels, BOX), parts);
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  alignas(LINE_BYTES) uint32_t zeros[32], ones[32];
  Slots slots;
  Anchor anchors[MOST_RUNS][RUN];
};

__device__ Span runs_of_block(const Job &job) {
  return {int(size_t(job.runs) * blockIdx.z / gridDim.z),
          int(size_t(job.runs) * (blockIdx.z + 1) / gridDim.z)};
}

/* By one warpgroup, which works out the run's anchors while its copies fly. */
template <dt_type TYPE>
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
      constexpr int LINE = line_values(TYPE);
      for (int plane = 0; plane < (TYPE == DT_BF16 ? 1 : job.planes); plane++)
        copy_patch(slot + errors_bytes(TYPE) + plane * job.plane_bytes, image_map, in_channel + plane * LINE,
                   patch, landed, plane == 0 ? errors_bytes(TYPE) : 0);
      for (int box = 0; box < RUN / LINE; box++) {
        const int pixel = first + box * LINE, out = blockIdx.y * BOX;
        copy_box(slot + box * BOX_BYTES, error_map, TYPE == DT_BF16 ? out : pixel,
                 TYPE == DT_BF16 ? pixel : out, landed);
      }
    }
    const Anchor anchor = job.reach.anchor(first + thread);
    shared.anchors[at.stage][thread] = {anchor.pixel - patch.first, anchor.bits};
    landed.arrive();
  }
}

struct Strip {
  int tap_index; /* from the window's count of taps on, a strip is spare */
  Tap tap;
  int channel;            /* in the patch: that of this lane's first sums */
  int plane_offset, byte; /* where this lane reads its pixels */
};

/* From a lane's first sums to its second, in channels. */
template <dt_type TYPE>
constexpr int CHANNEL_STEP = TYPE == DT_BF16 ? 8 : 1;

template <dt_type TYPE>
__device__ Strip strip_of_warp(const Job &job, int which) {
  const Sweep &sweep = job.reach.sweep;
  const int index = (blockIdx.x % job.groups * job.warpgroups * 4 + uniform_warp()) * job.strips + which;
  const int tap_index = index / job.strips_per_tap, within = index % job.strips_per_tap,
            lane = threadIdx.x % 32;
  const Tap tap = tap_index < sweep.taps() ? job.reach.tap(tap_index / sweep.x.size, tap_index % sweep.x.size)
                                           : Tap{0, ~0u};
  if (TYPE == DT_BF16)
    return {tap_index, tap, within * WARP_ROWS + lane / 4, 0, within * SLICE_BYTES + lane / 8 % 2 * 16};
  const int plane = within / 2, pair = pair_in_line(within % 2);
  return {tap_index, tap, plane * line_values(TYPE) + pair, plane * job.plane_bytes,
          pair * value_bytes(TYPE)};
}

/* The anchors that a lane needs to load a slice of pixels. */
template <dt_type TYPE>
struct Slice {
  static constexpr int PIXELS = line_values(TYPE) / LINE_SLICES;
  Anchor early, late;

  __device__ static Slice at(const Anchor *anchors) {
    const int lane = threadIdx.x % 32;
    if (TYPE == DT_BF16) return {anchors[lane / 16 * 8 + lane % 8]};
    return {anchors[lane % 4], anchors[lane % 4 + 4]};
  }

  __device__ Fragment load(const Strip &strip, uint32_t patch, uint32_t zeros) const {
    auto address = [&](Anchor anchor) {
      return patch_address(patch + strip.plane_offset, zeros, anchor, strip.tap, strip.byte);
    };
    return TYPE == DT_BF16 ? load_fragment<true>(address(early))
                           : load_fragment_by_pairs(address(early), address(late));
  }

  /* The errors of the slice that starts at a run's `pixel`. */
  __device__ static uint64_t errors(const char *slot, int pixel) {
    constexpr unsigned LINE = line_values(TYPE);
    if (TYPE == DT_BF16) return describe_operand<true>(slot + pixel * LINE_BYTES, 0);
    return describe_operand<false>(slot + pixel / LINE * BOX_BYTES, pixel % LINE / PIXELS);
  }
};

/* Adds the products over a run, as many slices at a time as there are registers for. Other warpgroups fill
 * the time in which it loads. */
template <dt_type TYPE, int STRIPS>
__device__ void multiply_run(const Strip (&strips)[STRIPS], const Anchor *anchors, const char *slot,
                             uint32_t zeros, float (&sums)[STRIPS][32]) {
  constexpr int SLICES = STRIPS == MOST_STRIPS ? 2 : 4, PIXELS = Slice<TYPE>::PIXELS;
  const uint32_t patch = shared_address(slot + errors_bytes(TYPE));
#pragma unroll 1
  for (int first = 0; first < RUN; first += SLICES * PIXELS) {
    Slice<TYPE> slices[SLICES];
    Fragment operand[SLICES][STRIPS];
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
      slices[slice] = Slice<TYPE>::at(anchors + first + slice * PIXELS);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
      for (int i = 0; i < STRIPS; i++) operand[slice][i] = slices[slice].load(strips[i], patch, zeros);
    warpgroup_begin();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
      for (int i = 0; i < STRIPS; i++)
        warpgroup_multiply<TYPE, TYPE == DT_BF16>(sums[i], operand[slice][i],
                                                  Slice<TYPE>::errors(slot, first + slice * PIXELS));
    warpgroup_commit();
    warpgroup_wait<0>();
  }
}

template <dt_type TYPE>
__device__ void sum_errors_of_run(const char *slot, const void *ones, float (&sums)[4]) {
  warpgroup_begin();
#pragma unroll
  for (int pixel = 0; pixel < RUN; pixel += Slice<TYPE>::PIXELS)
    warpgroup_sum_rows<TYPE, TYPE == DT_BF16>(sums, Slice<TYPE>::errors(slot, pixel), ones);
  warpgroup_commit();
  warpgroup_wait<0>();
}

template <dt_type TYPE>
__device__ void store_strip(const Job &job, const Strip &strip, const float (&sums)[32], float *part) {
  const int taps = job.reach.sweep.taps(), pitch = taps * job.in_channels;
  const int in = blockIdx.x / job.groups * BOX + strip.channel, out = blockIdx.y * BOX + threadIdx.x % 4 * 2;
  if (strip.tap_index >= taps) return;
  float *corner = part + strip.tap_index * job.in_channels;
#pragma unroll
  for (int i = 0; i < 32; i++) {
    const int column = in + i % 4 / 2 * CHANNEL_STEP<TYPE>, row = out + i / 4 * 8 + i % 2;
    if (column < job.in_channels && row < job.out_channels) corner[row * pitch + column] = sums[i];
  }
}

__device__ void store_biases(const Job &job, const float (&sums)[4], float *part) {
  float *biases = part + job.out_channels * job.reach.sweep.taps() * job.in_channels;
  const int lane = threadIdx.x % 32, out = blockIdx.y * BOX + threadIdx.x / 32 * WARP_ROWS + lane / 4;
#pragma unroll
  for (int half = 0; half < 2; half++)
    if (lane % 4 == 0 && out + 8 * half < job.out_channels) biases[out + 8 * half] = sums[2 * half];
}

/* The first warpgroup that sees a box of errors also sums them, which is the biases' gradient. */
template <dt_type TYPE, int STRIPS>
__device__ void sum_runs(const Job &job, Shared &shared, const char *boxes, float *part) {
  const bool sums_biases = blockIdx.x == 0 && uniform_warp() < 4;
  Strip strips[STRIPS];
  float sums[STRIPS][32] = {}, bias_sums[4] = {};
#pragma unroll
  for (int i = 0; i < STRIPS; i++) strips[i] = strip_of_warp<TYPE>(job, i), pin_sums(sums[i]);
  pin_sums(bias_sums);

  const Span runs = runs_of_block(job);
  Cursor at;
  for (int run = runs.first; run < runs.end; run++, at.advance(job.slots)) {
    const char *slot = boxes + at.stage * job.slot_bytes;
    shared.slots.landed[at.stage].wait(at.parity);
    multiply_run<TYPE>(strips, shared.anchors[at.stage], slot, shared_address(shared.zeros), sums);
    if (sums_biases) sum_errors_of_run<TYPE>(slot, shared.ones, bias_sums);
    shared.slots.release(at.stage);
  }
#pragma unroll
  for (int i = 0; i < STRIPS; i++) pin_sums(sums[i]), store_strip<TYPE>(job, strips[i], sums[i], part);
  pin_sums(bias_sums);
  if (sums_biases) store_biases(job, bias_sums, part);
}

#endif

template <dt_type TYPE, int STRIPS>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    correlate(const __grid_constant__ CUtensorMap image_map, const __grid_constant__ CUtensorMap error_map,
              Job job, SplitK parts) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Shared shared;
  char *boxes = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;

  const bool copies = uniform_warp() >= job.warpgroups * 4;
  if (threadIdx.x < 32) {
    prefetch_map(image_map);
    prefetch_map(error_map);
    shared.zeros[threadIdx.x % 32] = 0;
    shared.ones[threadIdx.x % 32] = TYPE == DT_BF16 ? encode_bf16_pair(1.f, 1.f) : __float_as_uint(1.f);
    publish_shared();
    shared.slots.init(job.planes + RUN, job.warpgroups * 4); /* each plane's announcement, and each anchor */
  }
  __syncthreads();
  await_previous_kernel();

  if (copies) {
    if constexpr (STRIPS == MOST_STRIPS) give_up_registers<32>();
    copy_runs<TYPE>(job, image_map, error_map, shared, boxes);
  } else {
    if constexpr (STRIPS == MOST_STRIPS) take_registers<160>();
    sum_runs<TYPE, STRIPS>(job, shared, boxes, parts.values + size_t(blockIdx.z) * parts.size);
  }
#endif
}

Job job_for(const Device &device, const Sweep &sweep, const Tensor &images, int out_channels, int strips) {
  const Reach<false> reach(sweep, images.rows);
  const int channels = std::min<int>(images.channel_pitch, BOX),
            planes = divide_up(channels, line_values(images.type));
  const int strips_per_tap = images.type == DT_BF16 ? divide_up<int>(channels, WARP_ROWS) : 2 * planes;
  const int warpgroups = divide_up(sweep.taps() * strips_per_tap, 4 * strips);
  const int groups = divide_up<int>(warpgroups, MOST_WARPGROUPS);
  const size_t plane_bytes = reach.patch_bytes(RUN),
               slot_bytes = errors_bytes(images.type) + planes * plane_bytes;
  const size_t room = room_for_boxes(device, STATIC_BYTES), half_room = room - device.shared_bytes / 2 - 1024;
  const bool paired = warpgroups == 1 && half_room >= 2 * slot_bytes;
  return {reach,
          images.channel_pitch,
          out_channels,
          strips_per_tap,
          groups,
          divide_up(warpgroups, groups),
          strips,
          divide_up<int>(reach.targets, RUN),
          1,
          paired ? 2 : 1,
          planes,
          int(plane_bytes),
          int(std::min<size_t>((paired ? half_room : room) / slot_bytes, MOST_RUNS)),
          int(slot_bytes)};
}

/* A rough count of cycles. More parts fill the GPU, but each is written and read again. */
size_t cost_of(const Device &device, const Job &job, dt_type type) {
  const dim3 blocks = job.blocks();
  const size_t waves =
      divide_up<size_t>(size_t(blocks.x) * blocks.y * blocks.z, device.multiprocessors * job.neighbours);
  const size_t per_run = 128 * value_bytes(type) * job.strips * std::max(job.warpgroups, 2) + 200,
               per_block = 2000 + 1000 * job.strips;
  const size_t per_part = size_t(job.reach.sweep.taps()) * job.in_channels * job.out_channels / 400;
  return waves * (divide_up(job.runs, job.parts) * per_run + per_block) + job.parts * per_part;
}

} // namespace

bool implicit_wgrad_fits(const Device &device, const Sweep &sweep, const Tensor &images) {
  return job_for(device, sweep, images, BOX, 1).slots > 0;
}

GradientCut implicit_wgrad_cut(const Device &device, const Sweep &sweep, const Tensor &images,
                               int out_channels) {
  Job best = job_for(device, sweep, images, out_channels, 1);
  for (int strips = 1; strips <= MOST_STRIPS; strips++)
    for (Job job = job_for(device, sweep, images, out_channels, strips);
         job.parts <= std::min(job.runs, device.multiprocessors * job.neighbours); job.parts++)
      if (cost_of(device, job, images.type) < cost_of(device, best, images.type)) best = job;
  return {best.parts, best.strips};
}

dt_status implicit_wgrad(const Stream &stream, const Sweep &sweep, const Tensor &images, const Matrix &errors,
                         int out_channels, int strips, const SplitK &parts) {
  const decltype(&correlate<DT_BF16, 1>) kernels[][MOST_STRIPS] = {
      {correlate<DT_BF16, 1>, correlate<DT_BF16, 2>, correlate<DT_BF16, 3>},
      {correlate<DT_F32, 1>, correlate<DT_F32, 2>, correlate<DT_F32, 3>}};
  Job job = job_for(*stream.device, sweep, images, out_channels, strips);
  job.parts = parts.count;
  CUtensorMap image_map, error_map;
  DT_TRY(map_pixels(&image_map, images));
  DT_TRY(map_matrix(&error_map, errors, job.reach.targets, out_channels));
  const Grid grid = {job.blocks(), unsigned((job.warpgroups + 1) * WARPGROUP_THREADS),
                     size_t(SWIZZLE_BYTES + job.slots * job.slot_bytes)};
  return launch(stream, grid, kernels[images.type == DT_F32][strips - 1], image_map, error_map, job, parts);
}
