#include "kernels/cuda/gather.cuh"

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

/* ---- The kernel. A thread makes one octet of several rows, and so reads the tables once for them all. ----
 */

enum { THREAD_ROWS = 4 };

/* The rows of one thread. */
struct Rows {
  int first, end, live_end;
  const row_descriptor *descriptors; /* of the step's row 0 */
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
    sum += i < count ? float(column[size_t(row.low + i) * width]) : 0.f;
  return sum / float(count);
}

template <class Value>
static __device__ void gather_inputs(const GatherTables &tables, const Value *frames, Rows rows, int at,
                                     const Dropout &dropout, const Tensor &input) {
  const Octet frame = table_octet(tables.frame, at),
              column = table_octet(tables.column, at); /* integers' bits */
  bool has_estimate = false;
#pragma unroll
  for (int i = 0; i < OCTET; i++) has_estimate |= __float_as_int(frame[i]) == GatherTables::NOISE_ESTIMATE;

  /* Every load is issued before the first is used. Padding reads some value of the sentence, and scales it by
   * 0. */
  Octet values[THREAD_ROWS] = {};
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    if (rows.live_end <= rows.first) break;
    const row_descriptor row = rows.descriptors[min(rows.first + r, rows.live_end - 1)];
#pragma unroll
    for (int i = 0; i < OCTET; i++) {
      const int source = min(max(row.first + __float_as_int(frame[i]), row.low), row.high);
      values[r][i] = float(frames[size_t(unsigned(source)) * unsigned(tables.frame_width) +
                                  unsigned(__float_as_int(column[i]))]);
    }
  }

  const Octet mean = table_octet(tables.mean, at), scale = table_octet(tables.scale, at);
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    if (rows.first + r >= rows.end) break;
    const Place place = input.place(rows.first + r, at);
    const bool live = place.row < rows.live_end;
    Octet &v = values[r];
    if (has_estimate && live) {
#pragma unroll
      for (int i = 0; i < OCTET; i++)
        if (__float_as_int(frame[i]) == GatherTables::NOISE_ESTIMATE)
          v[i] = noise_estimate(frames + __float_as_int(column[i]), tables.frame_width,
                                rows.descriptors[place.row]);
    }
#pragma unroll
    for (int i = 0; i < OCTET; i++) v[i] = live ? (v[i] - mean[i]) * scale[i] : 0.f;
    dropout.apply(input, place, v);
    input.store(input.index(place), v);
  }
}

static __device__ void gather_targets(const GatherTables &tables, const slab &data, Rows rows, int at,
                                      const Tensor &targets, int32_t *labels) {
  const Octet mean = table_octet(tables.target_mean, at), scale = table_octet(tables.target_scale, at);
  Octet values[THREAD_ROWS] = {};
  int32_t label[THREAD_ROWS] = {};
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    if (rows.first + r >= rows.live_end) break;
    const size_t source = rows.descriptors[rows.first + r].target;
    if (data.target_type == DT_I32) {
      label[r] = static_cast<const int32_t *>(data.targets)[source];
#pragma unroll
      for (int i = 0; i < OCTET; i++)
        values[r][i] = targets.channels > 1 ? label[r] == at + i : i == 0 ? label[r] : 0;
    } else {
      const float *row = static_cast<const float *>(data.targets) + source * targets.channels;
#pragma unroll
      for (int i = 0; i < OCTET; i++)
        values[r][i] = (row[min(at + i, targets.channels - 1)] - mean[i]) * scale[i];
    }
  }
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    if (rows.first + r >= rows.end) break;
    targets.store(targets.index({rows.first + r, 0, at}), values[r]);
    if (at == 0) labels[rows.first + r] = label[r];
  }
}

/* blockIdx.y is the step. Along x, threads run over the input's octets and then the targets', for each run of
 * rows. */
static __global__ void __launch_bounds__(BLOCK_THREADS, 2)
    gather_rows(GatherTables tables, const Orders *orders, int first_step, Dropout dropout, Tensor input,
                Tensor targets, int32_t *labels) {
  await_previous_kernel();
  const unsigned octets = (input.pitch() + targets.pitch()) / OCTET, item = unsigned(item_index());
  const int first = item / octets * THREAD_ROWS, at = item % octets * OCTET,
            skipped = blockIdx.y * input.rows;
  if (first >= input.rows) return;

  const slab data = orders->data;
  const step_args step = orders->steps[first_step + blockIdx.y];
  const Rows rows = {first, input.rows, step.rows, data.rows + step.first_row};
  dropout.draws.step = &step;
  if (at >= input.pitch()) {
    if (data.targets)
      gather_targets(tables, data, rows, at - input.pitch(), targets.slice(skipped, input.rows),
                     labels + skipped);
  } else if (data.frame_type == DT_U8) {
    gather_inputs(tables, static_cast<const uint8_t *>(data.frames), rows, at, dropout,
                  input.slice(skipped, input.rows));
  } else {
    gather_inputs(tables, static_cast<const float *>(data.frames), rows, at, dropout,
                  input.slice(skipped, input.rows));
  }
}

dt_status gather(const Lane &lane, const GatherTables &tables, const Orders *orders, int first_step,
                 int count, const Dropout &dropout, const Tensor &input, const Tensor &targets,
                 int32_t *labels) {
  Grid grid = grid_over(size_t(divide_up<int>(input.rows, THREAD_ROWS)) *
                        ((input.pitch() + targets.pitch()) / OCTET));
  grid.blocks.y = count;
  return launch(lane, grid, gather_rows, tables, orders, first_step, dropout, input, targets, labels);
}
