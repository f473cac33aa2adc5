/* Assembles a minibatch on the GPU. With each frame clamped to its sentence,
 *
 *   input[row][j] = dropout((frames[first + frame[j]][column[j]] - mean[j]) * scale[j])
 *
 * Loads are coalesced and software-pipelined, and shared memory transposes them into Vec8s. Most images,
 * and all that are augmented, go through gather_image.cu, and only their targets through this kernel. */
#include "kernels/cuda/ops/gather.cuh"

#include <vector>

/* ---- The tables ---- */

template <class Value>
static dt_status append_table(Device &device, const std::vector<Value> &table, char **memory,
                              const Value **placed) {
  *placed = reinterpret_cast<const Value *>(*memory);
  DT_TRY(device_copy(&device, *memory, table.data(), table.size() * sizeof(Value), nullptr));
  *memory += table.size() * sizeof(Value);
  return DT_OK;
}

dt_status gather_prepare(Device &device, const gather_spec &spec, const Tensor &input, const Tensor &targets,
                         void *memory, GatherTables *tables) {
  std::vector<int32_t> frame(input.pitch(), GatherTables::PADDING), column(input.pitch());
  std::vector<float> mean(input.pitch()), scale(input.pitch());
  for (int unit = 0; unit < input.pixels * input.channels; unit++) {
    const int at = unit / input.channels * input.channel_pitch + unit % input.channels,
              place = unit % spec.frame_width;
    frame[at] =
        unit / spec.frame_width < spec.context ? unit / spec.frame_width : GatherTables::NOISE_ESTIMATE;
    column[at] = spec.columns ? spec.columns[place] : place;
    mean[at] = spec.mean ? spec.mean[column[at]] : 0.f;
    scale[at] = spec.scale ? spec.scale[column[at]] : 1.f;
  }
  std::vector<float> target_mean(targets.channel_pitch), target_scale(targets.channel_pitch);
  for (int j = 0; j < targets.channels; j++) {
    target_mean[j] = spec.target_mean ? spec.target_mean[j] : 0.f;
    target_scale[j] = spec.target_scale ? spec.target_scale[j] : 1.f;
  }

  char *next = static_cast<char *>(memory);
  tables->frame_width = spec.frame_width;
  tables->is_sequence = spec.is_sequence;
  tables->augment = spec.augment;
  DT_TRY(append_table(device, frame, &next, &tables->frame));
  DT_TRY(append_table(device, column, &next, &tables->column));
  DT_TRY(append_table(device, mean, &next, &tables->mean));
  DT_TRY(append_table(device, scale, &next, &tables->scale));
  DT_TRY(append_table(device, target_mean, &next, &tables->target_mean));
  return append_table(device, target_scale, &next, &tables->target_scale);
}

/* ---- The kernel. A warp makes a strip of columns for a run of rows, and so reads the tables once for them
 * all. Frames are not aligned, so its lanes read neighbouring values, and exchange them for Vec8s through
 * shared memory. ---- */

enum { STRIP = 32 * VEC, WARPS = BLOCK_THREADS / 32, BLOCKS_PER_SM = 3, LONGEST_RUN = 16 };

/* The live rows of one warp. */
struct Rows {
  int first, end;
  const row_descriptor *descriptors; /* of the step's row 0 */

  /* Past the last row, that row again: reading ahead needs no test. */
  __device__ row_descriptor describe(int row) const { return descriptors[min(row, end - 1)]; }
};

/* The column of a lane's i-th value in the strip. Past the row's end, its last. */
static __device__ int lane_column(int strip, int i, int end) {
  return min(strip + 32 * i + int(threadIdx.x % 32), end - 1);
}

template <class Value>
static __device__ float noise_estimate(const Value *sentence, int width, int frames) {
  const int count = min(int(NOISE_ESTIMATE_FRAMES), frames);
  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < NOISE_ESTIMATE_FRAMES; i++) sum += i < count ? float(sentence[i * width]) : 0.f;
  return __fdividef(sum, float(count));
}

/* The next row's values and the descriptor after it are prefetched while a row is finished. */
template <class Value>
static __device__ void gather_inputs(const GatherTables &tables, const Value *frames, Rows rows, int strip,
                                     const Dropout &dropout, const Tensor &input, float *staging) {
  const int width = tables.frame_width, lane = threadIdx.x % 32, at = strip + lane * VEC;
  int frame[VEC], column[VEC];
  Vec8 mean, scale, prefetched = {};
  bool has_estimate = false;
#pragma unroll
  for (int i = 0; i < VEC; i++) {
    const int c = lane_column(strip, i, input.pitch());
    frame[i] = tables.frame[c], column[i] = tables.column[c], mean[i] = tables.mean[c],
    scale[i] = tables.scale[c];
    has_estimate |= frame[i] == GatherTables::NOISE_ESTIMATE;
  }

  Coord coord = input.coord(rows.first - 1, at); /* the first iteration only reads */
  row_descriptor next = rows.describe(rows.first);
#pragma unroll 1
  for (; coord.row < rows.end; coord.row++) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < VEC; i++)
      staging[32 * i + lane] = frame[i] == GatherTables::PADDING ? 0.f : (prefetched[i] - mean[i]) * scale[i];
    __syncwarp();

    if (coord.row + 1 < rows.end) {
      const Value *sentence = frames + size_t(next.low) * width,
                  *window = frames + int64_t(next.first) * width;
      const int lowest = tables.is_sequence ? 0 : next.low - next.first, highest = next.high - next.first;
#pragma unroll
      for (int i = 0; i < VEC; i++)
        prefetched[i] = tables.is_sequence && frame[i] > highest
                            ? mean[i] /* which becomes zero */
                            : float(window[min(max(frame[i], lowest), highest) * width + column[i]]);
#pragma unroll 1
      for (int i = 0; has_estimate && i < VEC; i++) {
        const int c = lane_column(strip, i, input.pitch());
        if (tables.frame[c] != GatherTables::NOISE_ESTIMATE) continue;
        const float estimate = noise_estimate(sentence + tables.column[c], width, next.high - next.low + 1);
#pragma unroll
        for (int j = 0; j < VEC; j++) prefetched[j] = j == i ? estimate : prefetched[j];
      }
      next = rows.describe(coord.row + 2);
    }

    if (coord.row < rows.first || at >= input.pitch()) continue;
    Vec8 v = Array{staging, DT_F32}.load(lane * VEC);
    dropout.apply(input, coord, v);
    input.store(input.index(coord), v);
  }
}

static __device__ void gather_targets(const GatherTables &tables, const slab &data, Rows rows, int strip,
                                      const Tensor &targets, int32_t *labels) {
  const int outputs = targets.channels;
  size_t next = rows.describe(rows.first).target;
#pragma unroll 1
  for (int row = rows.first; row < rows.end; row++) {
    const size_t source = next;
    next = rows.describe(row + 1).target;
    const int32_t label = data.target_type == DT_I32 ? static_cast<const int32_t *>(data.targets)[source] : 0;
    Vec8 v;
#pragma unroll
    for (int i = 0; i < VEC; i++) {
      const int j = lane_column(strip, i, outputs);
      v[i] = data.target_type == DT_I32
                 ? float(outputs == 1 ? label : label == j)
                 : (static_cast<const float *>(data.targets)[source * outputs + j] - tables.target_mean[j]) *
                       tables.target_scale[j];
    }
#pragma unroll
    for (int i = 0; i < VEC; i++)
      if (const int j = strip + 32 * i + threadIdx.x % 32; j < outputs)
        static_cast<float *>(targets.data)[targets.index({row, 0, j})] = v[i];
    if (strip == 0 && threadIdx.x % 32 == 0) labels[row] = label;
  }
}

static __host__ __device__ unsigned strips_of(const Tensor &tensor) {
  return divide_up<unsigned>(tensor.pitch(), STRIP);
}

/* blockIdx.y is the step. Along x, warps run over the input's strips and then the targets', for each run of
 * rows. */
static __global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    gather_kernel(GatherTables tables, const LaunchArgs *args, int first_step, int run, Dropout dropout,
                  Tensor input, int input_stride, Tensor targets, int32_t *labels) {
  __shared__ alignas(16) float staging[WARPS][STRIP];
  await_previous_kernel();
  const unsigned warp = uniform_warp();
  const unsigned item = blockIdx.x * WARPS + warp, strips = strips_of(input) + strips_of(targets);
  const int first = item / strips * run, end = min(first + run, input.rows),
            skipped = blockIdx.y * input.rows;
  const bool is_input = item % strips < strips_of(input);
  const int strip = (item % strips - (is_input ? 0 : strips_of(input))) * STRIP,
            at = strip + threadIdx.x % 32 * VEC;
  const Tensor out =
      (is_input ? input : targets).slice(is_input ? blockIdx.y * input_stride : skipped, input.rows);

  const slab data = args->data;
  const step_args step = args->steps[first_step + blockIdx.y];
  const Rows rows = {first, min(step.rows, end), data.rows + step.first_row};
  dropout.draws.step = &step;
#pragma unroll 1
  for (int row = max(first, rows.end); row < end && at < out.pitch(); row++)
    out.store(size_t(row) * out.pitch() + at, {});
  if (first >= rows.end) return;

  if (!is_input) {
    if (data.targets) gather_targets(tables, data, rows, strip, out, labels + skipped);
  } else if (data.frame_type == DT_U8) {
    gather_inputs(tables, static_cast<const uint8_t *>(data.frames), rows, strip, dropout, out,
                  staging[warp]);
  } else {
    gather_inputs(tables, static_cast<const float *>(data.frames), rows, strip, dropout, out, staging[warp]);
  }
}

dt_status gather(const Stream &stream, const GatherTables &tables, const LaunchArgs *args, int first_step,
                 int count, const Dropout &dropout, Tensor input, int input_stride, const Tensor &targets,
                 int32_t *labels) {
  if (tables.by_channel.count || augment_is_on(tables.augment)) {
    DT_TRY(gather_images(stream, tables, args, first_step, count, dropout, input, input_stride));
    input.pixels = 0; /* which leaves it no strips */
  }
  /* Runs are as long as still fills the GPU, in whole waves with a little to spare. */
  const size_t strips = strips_of(input) + strips_of(targets),
               wave = size_t(stream.device->sm_count) * BLOCKS_PER_SM * WARPS * 15 / 16;
  const size_t all = strips * input.rows * count, waves = divide_up(all, wave * LONGEST_RUN);
  const int run = int(divide_up(all, wave * waves));
  const dim3 blocks(unsigned(divide_up<size_t>(divide_up(input.rows, run) * strips, WARPS)), count);
  return launch(stream, {blocks, BLOCK_THREADS}, gather_kernel, tables, args, first_step, run, dropout, input,
                input_stride, targets, labels);
}
