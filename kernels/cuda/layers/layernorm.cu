/* Layernorm over each *line*: one pixel's channels. With x^ = (x - mean) * scale and g = weight * dy,
 *
 *   forward  z = weight * x^ + bias      dgrad  dx = scale * (g - mean(g) - x^ mean(g x^))
 *   wgrad    dweight = sum(dy x^) and dbias = sum(dy), over the lines
 *
 * A warp takes a line, and passes over it again in L1 for each sum. wgrad is split-K over bands of lines. */
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/layers/layers.cuh"

#include <algorithm>

namespace {

struct LineStatistics {
  float mean, scale;
};

/* The stage's input and parameters. */
struct Lines {
  Tensor x;
  Weights weights;
  size_t weight, bias;        /* where those vectors start */
  LineStatistics *statistics; /* what training's forward keeps of each line; NULL in evaluation */

  __host__ __device__ size_t count() const { return size_t(x.rows) * x.pixels; }
  __device__ size_t index(size_t line, int channel) const { return line * x.channel_pitch + channel; }
  __device__ Coord coord(size_t line, int channel) const {
    return {int(line / x.pixels), int(line % x.pixels), channel};
  }

  /* x^, and zero in the padding. */
  __device__ Vec8 normalized(size_t line, int channel, LineStatistics s) const {
    Vec8 v = x.load(index(line, channel));
#pragma unroll
    for (int i = 0; i < VEC; i++) v[i] = channel + i < x.channels ? (v[i] - s.mean) * s.scale : 0.f;
    return v;
  }

  /* Calls each(channel) for the Vec8s of a line that fall to this lane. */
  template <class Each>
  __device__ void for_lane(Each each) const {
    for (int channel = threadIdx.x % 32 * VEC; channel < x.channel_pitch; channel += 32 * VEC) each(channel);
  }

  /* The mean over a line of terms(channel), which is a Vec8 with zeros in the padding. By a whole warp. */
  template <class Terms>
  __device__ float mean_of(Terms terms) const {
    float sum = 0.f;
    for_lane([&](int channel) {
      const Vec8 v = terms(channel);
#pragma unroll
      for (int i = 0; i < VEC; i++) sum += v[i];
    });
    return warp_sum(sum) / float(x.channels);
  }
};

__device__ Vec8 times(Vec8 a, const Vec8 &b) {
#pragma unroll
  for (int i = 0; i < VEC; i++) a[i] *= b[i];
  return a;
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    layernorm_forward_kernel(Lines lines, ForwardEpilogue epilogue) {
  const size_t line = item_index() / 32;
  await_previous_kernel();
  if (line >= lines.count()) return;

  const float mean = lines.mean_of([&](int channel) { return lines.x.load(lines.index(line, channel)); });
  const float variance = lines.mean_of([&](int channel) {
    const Vec8 centred = lines.normalized(line, channel, {mean, 1.f});
    return times(centred, centred);
  });
  const LineStatistics s = {mean, rsqrtf(variance + float(NORM_EPSILON))};
  if (lines.statistics && threadIdx.x % 32 == 0) lines.statistics[line] = s;
  lines.for_lane([&](int channel) {
    Vec8 z = times(lines.normalized(line, channel, s), lines.weights.load(lines.weight + channel));
    z += lines.weights.load(lines.bias + channel);
    epilogue.store(lines.coord(line, channel), z);
  });
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    layernorm_dgrad_kernel(Lines lines, Array dy, BackwardEpilogue epilogue) {
  const size_t line = item_index() / 32;
  await_previous_kernel();
  if (line >= lines.count()) return;

  const LineStatistics s = lines.statistics[line];
  auto g = [&](int channel) {
    return times(dy.load(lines.index(line, channel)), lines.weights.load(lines.weight + channel));
  };
  const float level = lines.mean_of(g);
  const float slant =
      lines.mean_of([&](int channel) { return times(g(channel), lines.normalized(line, channel, s)); });
  lines.for_lane([&](int channel) {
    const Vec8 normalized = lines.normalized(line, channel, s);
    Vec8 dx = g(channel);
#pragma unroll
    for (int i = 0; i < VEC; i++)
      dx[i] = channel + i < lines.x.channels ? s.scale * (dx[i] - level - normalized[i] * slant) : 0.f;
    epilogue.store(lines.coord(line, channel), dx);
  });
}

/* A thread sums one Vec8 of channels over one band. A partial is the weight's gradient and then the bias's.
 */
__global__ void __launch_bounds__(BLOCK_THREADS)
    layernorm_wgrad_kernel(Lines lines, Array dy, SplitK split_k) {
  const int vecs = lines.x.channel_pitch / VEC, channel = int(item_index() % vecs) * VEC;
  const size_t band = item_index() / vecs;
  await_previous_kernel();
  if (band >= size_t(split_k.count)) return;

  Vec8 of_weight = {}, of_bias = {};
  for (size_t line = band; line < lines.count(); line += split_k.count) {
    const Vec8 gradient = dy.load(lines.index(line, channel));
    of_weight += times(gradient, lines.normalized(line, channel, lines.statistics[line]));
    of_bias += gradient;
  }
  const Array partial = {split_k.values + band * split_k.size, DT_F32};
  partial.store(channel, of_weight);
  partial.store(lines.x.channel_pitch + channel, of_bias);
}

class Layernorm : public Layer {
public:
  Layernorm(Plan &plan, int index)
      : index(index), places(&plan.layout.places[plan.stages[index].first_parameter]) {
    if (!plan_trains(&plan.spec)) return;
    const Tensor &y = plan.training.y[index];
    const size_t lines = size_t(y.rows) * y.pixels;
    statistics = plan.allocate<LineStatistics>(lines);
    if (!plan.trains(index)) return;
    const int bands = int(std::min<size_t>(divide_up<size_t>(lines, BAND_LINES), MAX_BANDS)),
              size = 2 * y.channel_pitch;
    split_k = {plan.allocate<float>(size_t(bands) * size), bands, size, places[NORM_WEIGHT].offset};
  }

  dt_status forward(const Context &context) override {
    const Lines lines = lines_of(context);
    return launch(context.stream, grid_over(lines.count() * 32), layernorm_forward_kernel, lines,
                  context.forward_epilogue(index));
  }

  dt_status dgrad(const Context &context) override {
    const Lines lines = lines_of(context);
    return launch(context.stream, grid_over(lines.count() * 32), layernorm_dgrad_kernel, lines,
                  context.dy(index), context.dgrad_epilogue(index));
  }

  dt_status wgrad(const Context &context) override {
    const Lines lines = lines_of(context);
    DT_TRY(launch(context.stream, grid_over(size_t(split_k.count) * lines.x.channel_pitch / VEC),
                  layernorm_wgrad_kernel, lines, context.dy(index), split_k));
    return split_k_reduce(context.stream, split_k, context.wgrad_epilogue(index));
  }

private:
  enum { BAND_LINES = 16, MAX_BANDS = 2048 };

  Lines lines_of(const Context &context) const {
    return {context.x(index), context.plan.weights, places[NORM_WEIGHT].offset, places[NORM_BIAS].offset,
            context.step ? statistics : nullptr};
  }

  int index;
  const placement *places;
  LineStatistics *statistics = nullptr;
  SplitK split_k = {};
};

} // namespace

std::unique_ptr<Layer> make_layernorm(Plan &plan, int stage) {
  return std::make_unique<Layernorm>(plan, stage);
}
