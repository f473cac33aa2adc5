/* The host's side of small_net.cuh: whether a net is small, its layout, and the sum of its gradients. */
#include "kernels/cuda/image/small_net.cuh"

#include "kernels/cuda/knob.cuh"
#include "kernels/cuda/plan.cuh"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

namespace {

/* A block's shared memory. Tables hold offsets into what follows them, so it is laid out twice: first to
 * learn where they end. */
class Layout {
public:
  Layout(const Plan &plan, int constant_words) : plan(plan), words(constant_words) {
    const int count = plan.spec.stage_count;
    constants.resize(round_up<size_t>(count * sizeof(SmallStage) / sizeof(int), OCTET));
    parameters = reserve(int(plan.parameters));
    gradients = reserve(int(plan.parameters));
    targets = reserve(plan.loss.outputs);

    SmallTensor in = small_tensor(plan.training.input, plan.stages[0].in, 0); /* it stays in global memory */
    for (int i = 0; i < count; i++) {
      const SmallStage s = lay_out_stage(i, in);
      std::memcpy(reinterpret_cast<char *>(constants.data()) + i * sizeof s, &s, sizeof s);
      in = s.out;
    }
  }

  const Plan &plan;
  std::vector<int> constants;
  int words;
  int parameters, gradients, targets;
  size_t multiplications = 0; /* of one row, padding included */

private:
  int reserve(int count) { return std::exchange(words, words + round_up<int>(count, OCTET)); }

  /* Adds the table of entry(0) .. entry(count - 1). */
  template <class Entry>
  int table(int count, Entry entry) {
    using Value = decltype(entry(0));
    const size_t start = constants.size(), each = sizeof(Value) / sizeof(int);
    constants.resize(round_up<size_t>(start + count * each, OCTET));
    for (int i = 0; i < count; i++) {
      const Value value = entry(i);
      std::memcpy(&constants[start + i * each], &value, sizeof value);
    }
    return int(start);
  }

  static SmallTensor small_tensor(const Tensor &t, shape s, int values) {
    return {values, t.pixels, t.channels, t.channel_pitch, Raster(t, s.width)};
  }

  SmallStage lay_out_stage(int index, const SmallTensor &in) {
    const stage &s = plan.stages[index];
    const placement &place = plan.places[index];
    const Tensor &out = plan.training.values[index];
    /* Any step will do to ask for training's dropout. */
    const step_args some_step = {};
    Dropout dropout = dropout_for(s.dropout, plan.spec.seed, &some_step);
    dropout.draws.step = nullptr;

    SmallStage small = {in,
                        small_tensor(out, s.out, reserve(out.pitch())),
                        Pooling(s),
                        s.activation,
                        dropout,
                        pool_draws(s, plan.spec.seed, nullptr),
                        s.kind == STAGE_MAXPOOL || s.kind == STAGE_STOCHPOOL ? reserve(out.pitch() / 4) : 0,
                        int(place.weights),
                        int(place.biases),
                        place.pitch};
    if (s.kind == STAGE_CONV) small.conv = lay_out_conv(s, place, small, index > 0);
    return small;
  }

  /* An odd distance between planes spreads a pixel's channels over the banks. */
  Planes planes(int count, Point extent, Point first, Point step) {
    const int plane = extent.y * extent.x | 1;
    return {reserve(count * plane) + first.y * extent.x + first.x, plane, step.y * extent.x, step.x};
  }

  template <class Row, class Term>
  TableProduct product(int m, int n, int k, Row row, Term term) {
    const int tiles_down = divide_up<int>(m, SMALL_TILE_ROWS), tiles = tiles_down * (n / OCTET);
    int warp_tiles_log2 = 3;
    while (warp_tiles_log2 > 0 && tiles * (32 >> warp_tiles_log2) < knob("DT_SHARE", 256)) warp_tiles_log2--;
    multiplications += size_t(m) * n * k;
    return {table(m, row), table(k, term), m, k, tiles_down, tiles, warp_tiles_log2};
  }

  SmallConv lay_out_conv(const stage &s, const placement &place, const SmallStage &small,
                         bool passes_errors) {
    const window &w = s.window;
    const int taps = w.height * w.width, values = stage_fan_in(&s), outputs = small.out.channel_pitch;
    SmallConv conv = {};
    conv.input = planes(s.in.channels, {s.in.height + 2 * w.pad_y, s.in.width + 2 * w.pad_x},
                        {w.pad_y, w.pad_x}, {1, 1});
    conv.turned = reserve((values + 1) * outputs);
    conv.columns = table(values + 1, [&](int k) {
      return k < values ? int2{small.weights + k % taps * place.channel_pitch + k / taps, place.pitch}
                        : int2{small.biases, 1};
    });

    /* The k-th value of a pixel's window lies at corner(pixel) + cell(k). */
    const int ones = table(conv.input.plane, [](int) { return 1.f; });
    auto corner = [&](int pixel) {
      return pixel / s.out.width * w.stride_y * conv.input.down + pixel % s.out.width * w.stride_x;
    };
    auto cell = [&](int k) {
      const Point tap = {k % taps / w.width - w.pad_y, k % w.width - w.pad_x};
      return k < values ? conv.input.at(tap) + k / taps * conv.input.plane : ones;
    };
    conv.forward = product(small.out.pixels, outputs, values + 1, corner, [&](int k) {
      return int2{cell(k), conv.turned + k * outputs};
    });
    conv.gradient = product(values + 1, outputs, small.out.pixels, cell, [&](int pixel) {
      return int2{corner(pixel), small.out.values + pixel * outputs};
    });
    if (passes_errors) lay_out_backward(s, place, small.in, conv);
    return conv;
  }

  /* The errors lie a stride apart, with zeros between. Backward is then a convolution with the window turned
   * round. */
  void lay_out_backward(const stage &s, const placement &place, const SmallTensor &in, SmallConv &conv) {
    const window &w = s.window;
    const int taps = w.height * w.width;
    auto extent = [](const Axis &axis) { return axis.in + axis.pad + std::max(axis.pad, axis.size - 1); };
    const Sweep sweep(s);
    const Point border = {std::max(w.height - 1 - w.pad_y, 0), std::max(w.width - 1 - w.pad_x, 0)};
    const int line = extent(sweep.x);
    conv.errors = planes(s.out.channels, {extent(sweep.y), line}, border, {w.stride_y, w.stride_x});
    conv.backward = product(
        in.pixels, in.channel_pitch, s.out.channels * taps,
        [&](int pixel) { return (pixel / s.in.width + w.pad_y) * line + pixel % s.in.width + w.pad_x; },
        [&](int k) {
          const int channel = k / taps, tap = k % taps;
          return int2{conv.errors.origin + channel * conv.errors.plane - tap / w.width * line - tap % w.width,
                      parameters + int(place.weights) + channel * place.pitch + tap * place.channel_pitch};
        });
  }
};

/* Where each stage's biases start and end. */
struct BiasRanges {
  Span of_stage[SMALL_NET_STAGES];
};

__global__ void __launch_bounds__(BLOCK_THREADS)
    sum_rows(Parts parts, int octets, BiasRanges biases, GradientSink sink) {
  const int column = blockIdx.x * octets * OCTET, mine = column + threadIdx.x * OCTET;
  sink.biases = parts.size;
#pragma unroll
  for (const Span range : biases.of_stage)
    if (mine >= range.first && mine < range.end) sink.biases = range.first;
  await_previous_kernel();
  parts.sum(column, octets, sink);
}

class SmallNetStep : public WholeStep {
public:
  SmallNetStep(Plan &plan, const Layout &layout, int blocks) : constants(layout.constants) {
    const int size = int(plan.parameters);
    net = {plan.allocate<uint4>(constants.size() / 4),
           int(constants.size()),
           layout.words,
           plan.spec.stage_count,
           layout.parameters,
           layout.gradients,
           layout.targets,
           plan.loss,
           {plan.allocate<float>(size_t(blocks) * size), blocks, size, 0}};
    for (int i = 0; i < net.stages; i++)
      biases.of_stage[i] = {int(plan.places[i].biases), int(plan.end_of(i))};
  }

  ~SmallNetStep() {
    for (int i = 1; net.stamps && i < 64 && net.stamps[i]; i++)
      fprintf(stderr, "%d ", net.stamps[i] - net.stamps[i - 1]);
  }

  dt_status prepare(Device &device) override {
    if (knob("DT_STAMPS", 0)) cudaMallocManaged(&net.stamps, 256 * 256);
    return device_copy(&device, const_cast<uint4 *>(net.constants), constants.data(),
                       constants.size() * sizeof(int), nullptr);
  }

  dt_status gradients(const Work &work) override {
    DT_TRY(small_net_rows(work.lane, net,
                          {work.plan.weights, work.input, work.targets, work.step, work.row_losses}));
    const int octets = net.parts.octets_per_block();
    return launch(work.lane, net.parts.grid(), sum_rows, net.parts, octets, biases, work.gradient_sink(0));
  }

private:
  std::vector<int> constants;
  SmallNet net;
  BiasRanges biases = {};
};

/* Checked before the tables are made, which for a large net would take long. */
bool might_fit(const Plan &plan, size_t room_words) {
  size_t least_words = 2 * plan.parameters;
  for (int i = 0; i < plan.spec.stage_count; i++) {
    const stage &s = plan.stages[i];
    const size_t padded = size_t(s.in.height + 2 * s.window.pad_y) * (s.in.width + 2 * s.window.pad_x);
    least_words += plan.training.values[i].pitch() + (s.kind == STAGE_CONV ? padded * s.in.channels : 0);
    if (s.kind == STAGE_COPY || (!stage_has_weights(&s) && Sweep(s).taps() > UINT8_MAX)) return false;
  }
  return least_words <= room_words;
}

/* A block's time goes by its multiplications, and a stage's barriers and indices cost as much as some. The
 * layers' time goes by their launches, of which convolutions have most. */
bool wins(const Plan &plan, const Layout &layout, int rows_per_block) {
  const size_t PER_STAGE = 100'000, PER_CONV = size_t(knob("DT_SMALL", 3500)) * 1000;
  const size_t convs = std::count_if(plan.stages.begin(), plan.stages.end(),
                                     [](const stage &s) { return s.kind == STAGE_CONV; });
  return rows_per_block * (layout.multiplications + PER_STAGE * plan.stages.size()) <= PER_CONV * convs;
}

} // namespace

std::unique_ptr<WholeStep> make_small_net(Plan &plan) {
  const size_t room_words = (plan.device->shared_bytes - 512) / sizeof(float);
  if (plan.spec.update == UPDATE_NONE || plan.stages[0].kind != STAGE_CONV ||
      plan.spec.stage_count > SMALL_NET_STAGES || !might_fit(plan, room_words))
    return nullptr;

  const Layout layout(plan, int(Layout(plan, 0).constants.size()));
  const int rows_per_block = divide_up(plan.spec.rows, plan.device->multiprocessors);
  if (size_t(layout.words) > room_words || !wins(plan, layout, rows_per_block)) return nullptr;
  plan.note("small-net");
  return std::make_unique<SmallNetStep>(plan, layout, divide_up(plan.spec.rows, rows_per_block));
}
