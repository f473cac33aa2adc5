#include "kernels/cuda/gather.cuh"

#include "kernels/cuda/knob.cuh"
#include <algorithm>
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
  std::vector<float> target_mean(targets.pitch()), target_scale(targets.pitch());
  for (int j = 0; j < targets.channels; j++) {
    target_mean[j] = spec.target_mean ? spec.target_mean[j] : 0.f;
    target_scale[j] = spec.target_scale ? spec.target_scale[j] : 1.f;
  }

  char *next = static_cast<char *>(memory);
  tables->frame_width = spec.frame_width;
  DT_TRY(append_table(device, frame, &next, &tables->frame));
  DT_TRY(append_table(device, column, &next, &tables->column));
  DT_TRY(append_table(device, mean, &next, &tables->mean));
  DT_TRY(append_table(device, scale, &next, &tables->scale));
  DT_TRY(append_table(device, target_mean, &next, &tables->target_mean));
  return append_table(device, target_scale, &next, &tables->target_scale);
}

/* ---- The kernel ---- */

/* A thread makes one octet of each of these rows, and so reads the tables once for them all. */
struct Rows {
  int first, live_end;
  const row_descriptor *descriptors; /* of the step's row 0 */

  /* Past the last live row, that row again: reading ahead needs no test. */
  __device__ row_descriptor describe(int row) const { return descriptors[min(row, live_end - 1)]; }
};

static __device__ Octet table_octet(const void *table, int at) {
  return Array{const_cast<void *>(table), DT_F32}.load(at);
}

template <class Value>
static __device__ float noise_estimate(const Value *column, int width, const row_descriptor &row) {
  const int count = min(int(NOISE_ESTIMATE_FRAMES), row.high - row.low + 1);
  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < NOISE_ESTIMATE_FRAMES; i++)
    sum += float(column[size_t(row.low) * width + min(i, count - 1) * width]) * float(i < count);
  return __fdividef(sum, float(count));
}

/* The next row's values and the descriptor after it are on their way while a row is finished. */
template <class Value>
static __device__ void gather_inputs(const GatherTables &tables, const Value *frames, Rows rows, int at,
                                     const Dropout &dropout, const Tensor &input) {
  const int width = tables.frame_width;
  const Octet frame_bits = table_octet(tables.frame, at), column_bits = table_octet(tables.column, at);
  const Octet mean = table_octet(tables.mean, at), scale = table_octet(tables.scale, at);
  auto frame = [&](int i) { return __float_as_int(frame_bits[i]); };
  auto column = [&](int i) { return __float_as_int(column_bits[i]); };
  bool has_estimate = false;
#pragma unroll
  for (int i = 0; i < OCTET; i++) has_estimate |= frame(i) == GatherTables::NOISE_ESTIMATE;

  auto read = [&](const row_descriptor &row) {
    const Value *window = frames + int64_t(row.first) * width;
    Octet v;
#pragma unroll
    for (int i = 0; i < OCTET; i++)
      v[i] = float(window[min(max(frame(i), row.low - row.first), row.high - row.first) * width + column(i)]);
    if (!has_estimate) return v;
#pragma unroll
    for (int i = 0; i < OCTET; i++)
      if (frame(i) == GatherTables::NOISE_ESTIMATE) v[i] = noise_estimate(frames + column(i), width, row);
    return v;
  };

  Place place = input.place(rows.first, at);
  row_descriptor next = rows.describe(rows.first);
  Octet ahead = {};
#pragma unroll 1
  for (place.row--; place.row < rows.live_end; place.row++) { /* the first turn only reads */
    Octet v = ahead;
    if (place.row + 1 < rows.live_end) ahead = read(next);
    next = rows.describe(place.row + 2);
    if (place.row < rows.first) continue;
#pragma unroll
    for (int i = 0; i < OCTET; i++)
      v[i] = frame(i) == GatherTables::PADDING ? 0.f : (v[i] - mean[i]) * scale[i];
    dropout.apply(input, place, v);
    input.store(input.index(place), v);
  }
}

static __device__ void gather_targets(const GatherTables &tables, const slab &data, Rows rows, int at,
                                      const Tensor &targets, int32_t *labels) {
  const Octet mean = table_octet(tables.target_mean, at), scale = table_octet(tables.target_scale, at);
  size_t next = rows.describe(rows.first).target;
#pragma unroll 1
  for (int row = rows.first; row < rows.live_end; row++) {
    const size_t source = next;
    next = rows.describe(row + 1).target;
    Octet v;
    if (data.target_type == DT_I32) {
      const int32_t label = static_cast<const int32_t *>(data.targets)[source];
      if (at == 0) labels[row] = label;
#pragma unroll
      for (int i = 0; i < OCTET; i++) v[i] = targets.channels > 1 ? label == at + i : i == 0 ? label : 0;
    } else {
      const float *values = static_cast<const float *>(data.targets) + source * targets.channels;
#pragma unroll
      for (int i = 0; i < OCTET; i++) v[i] = (values[min(at + i, targets.channels - 1)] - mean[i]) * scale[i];
    }
    targets.store(targets.index({row, 0, at}), v);
  }
}

/* blockIdx.y is the step. Along x, threads run over the input's octets and then the targets', for each run of
 * rows. */
static __global__ void __launch_bounds__(BLOCK_THREADS, 3)
    gather_rows(GatherTables tables, const Orders *orders, int first_step, int run, Dropout dropout,
                Tensor input, Tensor targets, int32_t *labels) {
  await_previous_kernel();
  const unsigned octets = (input.pitch() + targets.pitch()) / OCTET, item = unsigned(item_index());
  const int first = item / octets * run, end = min(first + run, input.rows),
            skipped = blockIdx.y * input.rows;
  const bool is_input = int(item % octets * OCTET) < input.pitch();
  const int at = item % octets * OCTET - (is_input ? 0 : input.pitch());
  input = input.slice(skipped, input.rows);
  targets = targets.slice(skipped, input.rows);

  const slab data = orders->data;
  const step_args step = orders->steps[first_step + blockIdx.y];
  const Rows rows = {first, min(step.rows, end), data.rows + step.first_row};
  dropout.draws.step = &step;
#pragma unroll 1
  for (int row = max(first, rows.live_end); row < end; row++) {
    if (is_input)
      input.store(size_t(row) * input.pitch() + at, {});
    else
      targets.store(size_t(row) * targets.pitch() + at, {});
  }
  if (first >= rows.live_end) return;

  if (!is_input) {
    if (data.targets) gather_targets(tables, data, rows, at, targets, labels + skipped);
  } else if (data.frame_type == DT_U8) {
    gather_inputs(tables, static_cast<const uint8_t *>(data.frames), rows, at, dropout, input);
  } else {
    gather_inputs(tables, static_cast<const float *>(data.frames), rows, at, dropout, input);
  }
}

dt_status gather(const Lane &lane, const GatherTables &tables, const Orders *orders, int first_step,
                 int count, const Dropout &dropout, const Tensor &input, const Tensor &targets,
                 int32_t *labels) {
  /* Runs are as long as leaves the GPU full, up to where the tables' share no longer counts. */
  const size_t octets = (input.pitch() + targets.pitch()) / OCTET,
               resident = size_t(3) * BLOCK_THREADS * lane.device->multiprocessors;
  const size_t all = octets * input.rows * count, waves = divide_up(all, resident * knob("DT_RUN", 16));
  const int run = int(divide_up(all, resident * waves * 15 / 16));
  Grid grid = grid_over(divide_up(input.rows, run) * octets);
  grid.blocks.y = count;
  return launch(lane, grid, gather_rows, tables, orders, first_step, run, dropout, input, targets, labels);
}
