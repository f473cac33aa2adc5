/* Batch normalisation (kernels/stage.h), over a tensor seen as [pixels of all rows][channels]:
 *
 *   forward   z = (x - mean) * scale + bias,  scale = weight / sqrt(variance + epsilon)
 *   backward  dx = scale * (dz - mean(dz) - x^ * mean(dz * x^)),  x^ being the normalised x
 *
 * Each direction is a column reduction in split-K partials, a small collective, and an elementwise pass. All
 * are bound by memory. So backward computes z again from x and applies the activation's slope itself, and
 * this stage's dy is the gradient at its output (Plan::applies_own_slope). A small tensor is bound by
 * latency: its loads start first, and meanwhile a thread for each channel works out that channel's
 * coefficients. */
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/layers/layers.cuh"

#include <algorithm>
#include <cuda_pipeline.h>

namespace {

enum { BLOCKS_PER_SM = 3, MAX_STRIP = 64, MIN_ROUNDS = 2, PIPE_WORDS = 8 };

/* A reduction sweeps the tensor from its end. It then starts where the kernel before it ended, and ends where
 * the next starts: both find that in L2. */
enum Sweep { ASCENDING, DESCENDING };

/* The loads that a block has in flight, and afterwards the scratch of its reduction. */
__shared__ union {
  uint4 pipe[PIPE_WORDS][BLOCK_THREADS];
  Vec8 scratch[2][BLOCK_THREADS];
} memory;

/* Of the block's channels. z = (x - mean) * scale + bias, and dx = scale * (dz - mean_dz - (x - mean) *
 * along). */
__shared__ struct alignas(16) {
  float mean[MAX_STRIP], scale[MAX_STRIP], bias[MAX_STRIP], inverse_deviation[MAX_STRIP], mean_dz[MAX_STRIP],
      along[MAX_STRIP];
} coefficients;

/* A block takes a strip of channels (blockIdx.x), and a share of each round's pixels (blockIdx.y). A thread
 * keeps its channels. */
struct Tile {
  FastDivmod pixels, strip_vecs; /* of a row, and of a strip */
  int all_pixels, pitch;

  __device__ int channel() const {
    return (blockIdx.x * strip_vecs.value + strip_vecs.divmod(threadIdx.x).remainder) * VEC;
  }
  __device__ bool is_first_thread() const { return int(threadIdx.x) < strip_vecs.value && channel() < pitch; }

  /* The channel whose coefficients this thread works out, or -1. */
  __device__ int own_channel() const {
    const int own = blockIdx.x * strip_vecs.value * VEC + threadIdx.x;
    return int(threadIdx.x) < strip_vecs.value * VEC && own < pitch ? own : -1;
  }
  /* This thread's Vec8 of a row of `coefficients`. */
  __device__ Vec8 read(float *row) const {
    return Array{row, DT_F32}.load(strip_vecs.divmod(threadIdx.x).remainder * VEC);
  }

  /* By the whole block: sums the threads' values into its row of partials [gridDim.y][2][pitch]. */
  __device__ void store_partials(const Vec8 &first, const Vec8 &second, float *partials) const {
    __syncthreads();
    const Vec8 sums[] = {sum_over_threads(first, strip_vecs.value, memory.scratch[0]),
                         sum_over_threads(second, strip_vecs.value, memory.scratch[1])};
    for (int i = 0; i < 2 && is_first_thread(); i++)
      Array{partials, DT_F32}.store((size_t(blockIdx.y) * 2 + i) * pitch + channel(), sums[i]);
  }
};

/* A thread's pixels, with a Vec8 of each input. They come through a cp.async pipeline, which the constructor
 * starts, and which keeps loads in flight without registers or unrolling. A thread reads only its own slots,
 * and so needs no barrier. */
template <dt_type TYPE, int INPUTS, Sweep SWEEP>
class Pixels {
public:
  __device__ Pixels(const Tile &tile, const void *x, const void *other = nullptr)
      : tile(tile), inputs{x, other} {
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) fetch(stage, first + stage * round);
  }

  /* Calls use(coord, values). */
  template <class Use>
  __device__ void for_each(Use use) const {
#pragma unroll 1
    for (int n = first, stage = 0; n < tile.all_pixels; n += round, stage = (stage + 1) & (STAGES - 1)) {
      __pipeline_wait_prior(STAGES - 1);
      Vec8 values[INPUTS];
#pragma unroll
      for (int i = 0; i < INPUTS; i++)
        values[i] = Array{nullptr, TYPE}.decode({slot(stage, i, 0), slot(stage, i, WORDS - 1)});
      const auto [row, pixel] = tile.pixels.divmod(pixel_at(n));
      use(Coord{row, pixel, channel}, values);
      fetch(stage, n + STAGES * round);
    }
  }

private:
  static constexpr int WORDS = VEC * value_bytes(TYPE) / sizeof(uint4),
                       STAGES = PIPE_WORDS / (INPUTS * WORDS);
  const Tile &tile;
  const void *inputs[2];
  const int channel = tile.channel(), round = tile.strip_vecs.divide(BLOCK_THREADS) * gridDim.y;
  const int first = channel < tile.pitch ? tile.strip_vecs.divide(blockIdx.y * BLOCK_THREADS + threadIdx.x)
                                         : tile.all_pixels;

  __device__ int pixel_at(int n) const { return SWEEP == DESCENDING ? tile.all_pixels - 1 - n : n; }
  __device__ static uint4 &slot(int stage, int input, int word) {
    return memory.pipe[(stage * INPUTS + input) * WORDS + word][threadIdx.x];
  }
  __device__ void fetch(int stage, int n) const {
    const size_t at = (int64_t(pixel_at(n)) * tile.pitch + channel) * value_bytes(TYPE);
#pragma unroll
    for (int i = 0; i < INPUTS * WORDS; i++)
      if (n < tile.all_pixels)
        __pipeline_memcpy_async(&slot(stage, i / WORDS, i % WORDS),
                                static_cast<const char *>(inputs[i / WORDS]) + at + i % WORDS * sizeof(uint4),
                                sizeof(uint4));
    __pipeline_commit();
  }
};

/* What a rank tells the others, as [RANK_PARTS][pitch]. Its sums are of x - shift, where the shift is its
 * first pixel: that keeps the variance from cancelling when the mean is large. */
enum { RANK_SUM, RANK_SQUARES, RANK_SHIFT, RANK_ROWS, RANK_PARTS };

struct Statistics {
  float mean, variance;
};

struct Parameters {
  float weight, bias;
  Statistics running;
};

/* Where a stage's parameters and statistics lie. Its functions are by the thread that owns `channel`. */
struct Norm {
  Weights weights;
  size_t at[NORM_RUNNING_VAR + 1];
  int ranks;             /* that the bunch's statistics come from; 0 takes the running ones */
  const float *gathered; /* [ranks][RANK_PARTS][pitch] */
  Statistics *saved;     /* the step's, from forward to backward */

  __device__ Parameters parameters(int channel) const {
    auto load = [&](int which) { return weights.load_one(at[which] + channel); };
    return {load(NORM_WEIGHT), load(NORM_BIAS), {load(NORM_RUNNING_MEAN), load(NORM_RUNNING_VAR)}};
  }

  /* Merges the ranks' means and variances in rank order (Chan, Golub and LeVeque, 1979). */
  __device__ Statistics of_bunch(const Tile &tile, int channel) const {
    Statistics all = {};
    float rows = 0.f;
#pragma unroll 1
    for (int rank = 0; rank < ranks; rank++) {
      auto part = [&](int which) {
        return gathered[size_t(rank * RANK_PARTS + which) * tile.pitch + channel];
      };
      const float sum = part(RANK_SUM), squares = part(RANK_SQUARES), shift = part(RANK_SHIFT),
                  own_rows = part(RANK_ROWS);
      if (own_rows == 0.f) continue;
      const float count = own_rows * float(tile.pixels.value), share = own_rows / (rows += own_rows);
      const float offset = sum / count, apart = shift - all.mean + offset;
      const float variance = math_positive_part(squares / count - offset * offset);
      all.mean += share * apart;
      all.variance = (1.f - share) * (all.variance + share * apart * apart) + share * variance;
    }
    return all;
  }

  __device__ void keep(int channel, Statistics bunch, Statistics running, float count) const {
    saved[channel] = bunch;
    if (count < 2.f) return;
    auto blend = [&](int which, float old, float now) {
      weights.store_one(at[which] + channel, old + float(BATCHNORM_MOMENTUM) * (now - old));
    };
    blend(NORM_RUNNING_MEAN, running.mean, bunch.mean);
    blend(NORM_RUNNING_VAR, running.variance, bunch.variance * count / (count - 1.f));
  }

  __device__ static void set_affine(const Parameters &parameters, Statistics statistics) {
    const float inverse_deviation = __frsqrt_rn(statistics.variance + float(NORM_EPSILON));
    coefficients.mean[threadIdx.x] = statistics.mean;
    coefficients.scale[threadIdx.x] = parameters.weight * inverse_deviation;
    coefficients.bias[threadIdx.x] = parameters.bias;
    coefficients.inverse_deviation[threadIdx.x] = inverse_deviation;
  }

  __device__ void set_affine_of_forward(int channel) const {
    const Parameters its = parameters(channel);
    set_affine(its, ranks ? saved[channel] : its.running);
  }
};

/* The map from x to z of a thread's eight channels. */
struct Affine {
  Vec8 mean, scale, bias;

  /* By the whole block, once the coefficients are set. */
  __device__ explicit Affine(const Tile &tile) {
    __syncthreads();
    mean = tile.read(coefficients.mean), scale = tile.read(coefficients.scale),
    bias = tile.read(coefficients.bias);
  }

  __device__ float z(const Vec8 &x, int i) const { return fmaf(x[i] - mean[i], scale[i], bias[i]); }

  /* dz, from the gradient at the output of `forward`. */
  __device__ Vec8 dz(const ForwardEpilogue &forward, Coord coord, const Vec8 &x, Vec8 gradient) const {
    for_vec(forward.activation, [&](activation a, int i) {
      gradient[i] *= activation_slope(a, activation_keeps_input(a) ? z(x, i) : activation_value(a, z(x, i)));
    });
    forward.dropout.apply(forward.out, coord, gradient);
    return gradient;
  }
};

template <dt_type TYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_statistics_kernel(Tile tile, Array x, const step_args *step, float *partials, Array own) {
  x.type = TYPE;
  await_previous_kernel();
  const Pixels<TYPE, 1, DESCENDING> pixels(tile, x.data);
  const int rows = step->rows;
  const Vec8 shift = x.load(min(tile.channel(), tile.pitch - VEC));
  Vec8 sum = {}, squares = {};
  pixels.for_each([&](Coord coord, const Vec8 *values) {
    if (coord.row >= rows) return;
    const Vec8 &value = values[0];
#pragma unroll
    for (int i = 0; i < VEC; i++)
      sum[i] += value[i] - shift[i], squares[i] += (value[i] - shift[i]) * (value[i] - shift[i]);
  });
  if (blockIdx.y == 0 && tile.is_first_thread()) {
    own.store(RANK_SHIFT * tile.pitch + tile.channel(), shift);
    for (int i = 0; i < VEC; i++) own.store_one(RANK_ROWS * tile.pitch + tile.channel() + i, float(rows));
  }
  tile.store_partials(sum, squares, partials);
}

/* With an addend, the result goes on through the STAGE_ADD that follows, and `sum` stores it. Rows that are
 * not live get a z of zero: statistics that are not theirs could blow them up, layer by layer.
 *
 * With the bunch's statistics, the previous kernel writes only `gathered` (in dgrad, `totals`), so the rest
 * is loaded before the wait. */
template <dt_type TYPE, bool ADDS>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_forward_kernel(Tile tile, Norm norm, Array x, const step_args *step, ForwardEpilogue epilogue,
                             Array addend, ForwardEpilogue sum) {
  epilogue.weights = sum.weights = {};
  epilogue.z = nullptr;
  if (!norm.ranks) await_previous_kernel();
  const Pixels<TYPE, 1 + ADDS, ASCENDING> pixels(tile, x.data, addend.data);
  const int channel = tile.own_channel(), rows = step ? step->rows : INT_MAX,
            bunch_rows = step ? step->bunch_rows : 0;
  const Parameters parameters = channel >= 0 ? norm.parameters(channel) : Parameters{};
  await_previous_kernel();
  if (channel >= 0) {
    const Statistics statistics = norm.ranks ? norm.of_bunch(tile, channel) : parameters.running;
    norm.set_affine(parameters, statistics);
    if (norm.ranks && blockIdx.y == 0)
      norm.keep(channel, statistics, parameters.running, float(bunch_rows) * float(tile.pixels.value));
  }
  const Affine affine(tile);
  pixels.for_each([&](Coord coord, const Vec8 *values) {
    Vec8 v;
#pragma unroll
    for (int i = 0; i < VEC; i++) v[i] = coord.row < rows ? affine.z(values[0], i) : 0.f;
    if (!ADDS) return epilogue.store(coord, v, {});
    v = epilogue.apply(coord, v, {});
    v += values[ADDS];
    sum.store(coord, v, {});
  });
}

/* Partials of the weight's gradient, sum(dz * x^), and of the bias's, sum(dz). */
template <dt_type TYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_wgrad_kernel(Tile tile, Norm norm, Array x, Array dy, ForwardEpilogue forward,
                           float *partials) {
  await_previous_kernel();
  const Pixels<TYPE, 2, DESCENDING> pixels(tile, x.data, dy.data);
  if (tile.own_channel() >= 0) norm.set_affine_of_forward(tile.own_channel());
  const Affine affine(tile);
  Vec8 of_weight = {}, of_bias = {};
  pixels.for_each([&](Coord coord, const Vec8 *values) {
    const Vec8 &value = values[0], dz = affine.dz(forward, coord, value, values[1]);
#pragma unroll
    for (int i = 0; i < VEC; i++) of_weight[i] += dz[i] * (value[i] - affine.mean[i]), of_bias[i] += dz[i];
  });
  const Vec8 inverse_deviation = tile.read(coefficients.inverse_deviation);
#pragma unroll
  for (int i = 0; i < VEC; i++) of_weight[i] *= inverse_deviation[i];
  tile.store_partials(of_weight, of_bias, partials);
}

/* `totals` are those two gradients over the whole bunch. The running statistics do not depend on x, and need
 * none. */
template <dt_type TYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_dgrad_kernel(Tile tile, Norm norm, Array x, Array dy, const step_args *step,
                           ForwardEpilogue forward, const float *totals, BackwardEpilogue epilogue) {
  epilogue.out.type = epilogue.kept.type = TYPE;
  if (!norm.ranks) await_previous_kernel();
  const Pixels<TYPE, 2, ASCENDING> pixels(tile, x.data, dy.data);
  const int channel = tile.own_channel(), rows = step->rows;
  const float count = float(max(step->bunch_rows, 1)) * float(tile.pixels.value);
  if (channel >= 0) norm.set_affine_of_forward(channel);
  await_previous_kernel();
  if (channel >= 0) {
    coefficients.along[threadIdx.x] =
        norm.ranks ? totals[channel] / count * coefficients.inverse_deviation[threadIdx.x] : 0.f;
    coefficients.mean_dz[threadIdx.x] = norm.ranks ? totals[tile.pitch + channel] / count : 0.f;
  }
  const Affine affine(tile);
  const Vec8 along = tile.read(coefficients.along), mean_dz = tile.read(coefficients.mean_dz);
  pixels.for_each([&](Coord coord, const Vec8 *values) {
    const Vec8 &value = values[0];
    Vec8 v = affine.dz(forward, coord, value, values[1]);
#pragma unroll
    for (int i = 0; i < VEC; i++)
      v[i] = coord.row < rows ? affine.scale[i] * (v[i] - mean_dz[i] - (value[i] - affine.mean[i]) * along[i])
                              : 0.f;
    epilogue.store(coord, v);
  });
}

template <dt_type TYPE>
class BatchNorm : public Layer {
public:
  BatchNorm(Plan &plan, int index)
      : index(index), pitch(padded_channels(plan.stages[index].in)), sm_count(plan.device->sm_count),
        ranks(bunch_ranks(&plan.spec)) {
    if (batchnorm_takes_add(plan, index)) plan.note("batchnorm-add");
    if (!plan.trains(index)) return;
    const int shares = grid_for(plan.training.y[index]).blocks.y;
    partials = {plan.allocate<float>(size_t(shares) * 2 * pitch), shares, 2 * pitch, 0};
    gathered = plan.allocate<float>(size_t(ranks ? ranks->size : 1) * RANK_PARTS * pitch);
    saved = plan.allocate<Statistics>(pitch);
    totals = plan.allocate<float>(2 * pitch);
  }

  dt_status forward(const Context &context) override {
    const Tensor &x = context.x(index);
    const Norm norm = norm_for(context);
    Stream stream = context.stream;
    if (norm.ranks) {
      const Array own = {gathered + size_t(ranks ? ranks->rank : 0) * RANK_PARTS * pitch, DT_F32};
      DT_TRY(launch(stream, grid_for(x), batchnorm_statistics_kernel<TYPE>, tile_for(x), x, context.step,
                    partials.values, own));
      DT_TRY(split_k_reduce(stream, partials, {own}));
      DT_TRY(context.plan.share_over_bunch(
          stream, {COLLECTIVE_ALLGATHER, gathered, size_t(norm.ranks) * RANK_PARTS * pitch, DT_F32}));
    }
    const bool adds = batchnorm_takes_add(context.plan, index);
    const Array addend =
        adds ? context.x(index + 1, context.plan.stages[index + 1].inputs[0] == index) : Tensor{};
    return launch(stream, grid_for(x),
                  adds ? batchnorm_forward_kernel<TYPE, true> : batchnorm_forward_kernel<TYPE, false>,
                  tile_for(x), norm, x, context.step, context.forward_epilogue(index), addend,
                  context.forward_epilogue(index + adds));
  }

  dt_status dgrad(const Context &context) override {
    const Tensor &x = context.x(index);
    const Norm norm = norm_for(context);
    Stream stream = context.stream;
    if (norm.ranks) {
      DT_TRY(sum_gradients(context));
      DT_TRY(split_k_reduce(stream, partials, {{totals, DT_F32}}));
      DT_TRY(
          context.plan.share_over_bunch(stream, {COLLECTIVE_ALLREDUCE, totals, size_t(2) * pitch, DT_F32}));
    }
    return launch(stream, grid_for(x), batchnorm_dgrad_kernel<TYPE>, tile_for(x), norm, x, context.dy(index),
                  context.step, context.forward_epilogue(index), totals, context.dgrad_epilogue(index));
  }

  /* A dgrad has left the partials. */
  dt_status wgrad(const Context &context) override {
    if (!context.plan.needs_dgrad(index)) DT_TRY(sum_gradients(context));
    SplitK placed = partials;
    placed.first = context.plan.places[index].weights;
    return split_k_reduce(context.stream, placed, context.wgrad_epilogue(index));
  }

private:
  Tile tile_for(const Tensor &x) const {
    return {x.pixels, strip_vecs(pitch, MAX_STRIP / VEC), x.rows * x.pixels, pitch};
  }

  /* At most one wave of blocks. */
  Grid grid_for(const Tensor &x) const {
    const Tile tile = tile_for(x);
    const int vecs = tile.strip_vecs.value, strips = divide_up(pitch, vecs * VEC);
    const int shares = std::min(sm_count * BLOCKS_PER_SM / strips,
                                divide_up(tile.all_pixels, MIN_ROUNDS * BLOCK_THREADS / vecs));
    return {dim3(strips, std::max(shares, 1)), BLOCK_THREADS};
  }

  Norm norm_for(const Context &context) const {
    const Plan &plan = context.plan;
    const placement *places = plan.layout.places + plan.stages[index].first_parameter;
    return {plan.weights,
            {places[0].offset, places[1].offset, places[2].offset, places[3].offset},
            !context.step || !plan.trains(index) ? 0
            : ranks                              ? ranks->size
                                                 : 1,
            gathered,
            saved};
  }

  dt_status sum_gradients(const Context &context) const {
    const Tensor &x = context.x(index);
    return launch(context.stream, grid_for(x), batchnorm_wgrad_kernel<TYPE>, tile_for(x), norm_for(context),
                  x, context.dy(index), context.forward_epilogue(index), partials.values);
  }

  int index, pitch, sm_count;
  const communicator *ranks;
  SplitK partials = {};
  float *gathered = nullptr, *totals = nullptr;
  Statistics *saved = nullptr;
};

} // namespace

bool batchnorm_takes_add(const Plan &plan, int stage) {
  if (plan.spec.general_path || stage < 0 || stage + 1 == plan.spec.stage_count) return false;
  const ::stage &next = plan.stages[stage + 1];
  return plan.stages[stage].kind == STAGE_BATCHNORM && plan.layout.links[stage].readers == 1 &&
         next.kind == STAGE_ADD && (next.inputs[0] == stage || next.inputs[1] == stage);
}

std::unique_ptr<Layer> make_batchnorm(Plan &plan, int stage) {
  if (plan.type == DT_BF16) return std::make_unique<BatchNorm<DT_BF16>>(plan, stage);
  return std::make_unique<BatchNorm<DT_F32>>(plan, stage);
}
