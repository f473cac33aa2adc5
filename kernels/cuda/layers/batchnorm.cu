/* Batch normalisation (kernels/stage.h), over a tensor seen as [pixels of all rows][channels]:
 *
 *   forward   z = (x - mean) * scale + bias,  scale = weight / sqrt(variance + epsilon)
 *   backward  dx = scale * (dz - mean(dz) - x^ * mean(dz * x^)),  x^ being the normalised x
 *
 * Each direction is a column reduction in split-K partials, a small collective, and an elementwise pass. All
 * are bound by memory. So backward computes z again from x and applies the activation's slope itself, and
 * this stage's dy is the gradient at its output (Plan::applies_own_slope). */
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/layers/layers.cuh"

#include <algorithm>
#include <cuda_pipeline.h>

namespace {

enum { BLOCKS_PER_SM = 3, MAX_STRIP_VECS = 8, MIN_ROUNDS = 2, PIPE_WORDS = 8 };

/* A reduction sweeps the tensor from its end. It then starts where the kernel before it ended, and ends where
 * the next starts: both find that in L2. */
enum Sweep { ASCENDING, DESCENDING };

/* The loads that a block has in flight, and afterwards the scratch of its reduction. */
__shared__ union {
  uint4 pipe[PIPE_WORDS][BLOCK_THREADS];
  Vec8 scratch[2][BLOCK_THREADS];
} memory;

/* A block takes a strip of channels (blockIdx.x), and a share of each round's pixels (blockIdx.y). A thread
 * keeps its channels. */
struct Tile {
  FastDivmod pixels, strip_vecs; /* of a row, and of a strip */
  int all_pixels, pitch;

  __device__ int channel() const {
    return (blockIdx.x * strip_vecs.value + strip_vecs.divmod(threadIdx.x).remainder) * VEC;
  }
  __device__ bool is_first_thread() const { return int(threadIdx.x) < strip_vecs.value && channel() < pitch; }

  /* Calls use(coord, values) for this thread's pixels, with a Vec8 of each input. They come through a
   * cp.async pipeline, which keeps loads in flight without registers or unrolling. A thread reads only its
   * own slots, and so needs no barrier. */
  template <dt_type TYPE, int INPUTS, class Use>
  __device__ void for_pixels(Sweep sweep, const void *const (&inputs)[INPUTS], Use use) const {
    constexpr int WORDS = VEC * value_bytes(TYPE) / sizeof(uint4), STAGES = PIPE_WORDS / (INPUTS * WORDS);
    const int own = channel(), round = strip_vecs.divide(BLOCK_THREADS) * gridDim.y;
    const int first = strip_vecs.divide(blockIdx.y * BLOCK_THREADS + threadIdx.x);
    auto pixel_at = [&](int n) { return sweep == DESCENDING ? all_pixels - 1 - n : n; };
    auto slot = [&](int stage, int input, int word) -> uint4 & {
      return memory.pipe[(stage * INPUTS + input) * WORDS + word][threadIdx.x];
    };
    auto fetch = [&](int stage, int n) {
      const size_t at = (int64_t(pixel_at(n)) * pitch + own) * value_bytes(TYPE);
#pragma unroll
      for (int i = 0; i < INPUTS * WORDS; i++)
        if (n < all_pixels)
          __pipeline_memcpy_async(
              &slot(stage, i / WORDS, i % WORDS),
              static_cast<const char *>(inputs[i / WORDS]) + at + i % WORDS * sizeof(uint4), sizeof(uint4));
      __pipeline_commit();
    };

#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) fetch(stage, first + stage * round);
#pragma unroll 1
    for (int n = first, stage = 0; n < all_pixels; n += round, stage = (stage + 1) & (STAGES - 1)) {
      __pipeline_wait_prior(STAGES - 1);
      Vec8 values[INPUTS];
#pragma unroll
      for (int i = 0; i < INPUTS; i++)
        values[i] = Array{nullptr, TYPE}.decode({slot(stage, i, 0), slot(stage, i, WORDS - 1)});
      const auto [row, pixel] = pixels.divmod(pixel_at(n));
      use(Coord{row, pixel, own}, values);
      fetch(stage, n + STAGES * round);
    }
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

/* What a rank tells the others, as [RANK_PARTS][pitch]. Its sums are of x - shift, where the shift is its
 * first pixel: that keeps the variance from cancelling when the mean is large. */
enum { RANK_SUM, RANK_SQUARES, RANK_SHIFT, RANK_ROWS, RANK_PARTS };

/* Of eight channels. */
struct Statistics {
  Vec8 mean, variance;
};

/* Where a stage's parameters and statistics lie. */
struct Norm {
  Weights weights;
  size_t at[NORM_RUNNING_VAR + 1];
  int ranks;      /* that the bunch's statistics come from; 0 takes the running ones */
  Array gathered; /* [ranks][RANK_PARTS][pitch] */
  Array saved;    /* [2][pitch]: the step's statistics, from forward to backward */

  __device__ Statistics running(int channel) const {
    return {weights.load(at[NORM_RUNNING_MEAN] + channel), weights.load(at[NORM_RUNNING_VAR] + channel)};
  }

  /* Merges the ranks' means and variances in rank order (Chan, Golub and LeVeque, 1979). */
  __device__ Statistics of_bunch(const Tile &tile) const {
    Statistics all = {};
    float rows = 0.f;
#pragma unroll 1
    for (int rank = 0; rank < ranks; rank++) {
      auto part = [&](int which) {
        return gathered.load(size_t(rank * RANK_PARTS + which) * tile.pitch + tile.channel());
      };
      const Vec8 sum = part(RANK_SUM), squares = part(RANK_SQUARES), shift = part(RANK_SHIFT);
      const float own_rows = part(RANK_ROWS)[0];
      if (own_rows == 0.f) continue;
      const float count = own_rows * float(tile.pixels.value), share = own_rows / (rows += own_rows);
#pragma unroll
      for (int i = 0; i < VEC; i++) {
        const float offset = sum[i] / count, apart = shift[i] - all.mean[i] + offset;
        const float variance = math_positive_part(squares[i] / count - offset * offset);
        all.mean[i] += share * apart;
        all.variance[i] = (1.f - share) * (all.variance[i] + share * apart * apart) + share * variance;
      }
    }
    return all;
  }

  /* By one thread for each eight channels. */
  __device__ void keep(const Tile &tile, const Statistics &bunch, float count) const {
    saved.store(tile.channel(), bunch.mean);
    saved.store(tile.pitch + tile.channel(), bunch.variance);
    if (count < 2.f) return;
    Statistics kept = running(tile.channel());
#pragma unroll
    for (int i = 0; i < VEC; i++) {
      kept.mean[i] += float(BATCHNORM_MOMENTUM) * (bunch.mean[i] - kept.mean[i]);
      kept.variance[i] +=
          float(BATCHNORM_MOMENTUM) * (bunch.variance[i] * count / (count - 1.f) - kept.variance[i]);
    }
    weights.store(at[NORM_RUNNING_MEAN] + tile.channel(), kept.mean);
    weights.store(at[NORM_RUNNING_VAR] + tile.channel(), kept.variance);
  }

  __device__ Statistics of_forward(const Tile &tile) const {
    return ranks ? Statistics{saved.load(tile.channel()), saved.load(tile.pitch + tile.channel())}
                 : running(tile.channel());
  }
};

__device__ float inverse_deviation(float variance) { return __frsqrt_rn(variance + float(NORM_EPSILON)); }

/* The map from x to z of eight channels. */
struct Affine {
  Vec8 mean, scale, bias;

  __device__ Affine(const Norm &norm, int channel, const Statistics &statistics)
      : mean(statistics.mean), scale(norm.weights.load(norm.at[NORM_WEIGHT] + channel)),
        bias(norm.weights.load(norm.at[NORM_BIAS] + channel)) {
#pragma unroll
    for (int i = 0; i < VEC; i++) scale[i] *= inverse_deviation(statistics.variance[i]);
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
  const int rows = step->rows;
  Vec8 sum = {}, squares = {};
  if (tile.channel() < tile.pitch) {
    const Vec8 shift = x.load(tile.channel());
    tile.for_pixels<TYPE>(DESCENDING, {x.data}, [&](Coord coord, const Vec8 *values) {
      if (coord.row >= rows) return;
      const Vec8 &value = values[0];
#pragma unroll
      for (int i = 0; i < VEC; i++)
        sum[i] += value[i] - shift[i], squares[i] += (value[i] - shift[i]) * (value[i] - shift[i]);
    });
    if (blockIdx.y == 0 && tile.is_first_thread()) {
      own.store(RANK_SHIFT * tile.pitch + tile.channel(), shift);
      own.store(RANK_ROWS * tile.pitch + tile.channel(), {{float(rows)}});
    }
  }
  tile.store_partials(sum, squares, partials);
}

/* With an addend, the result goes on through the STAGE_ADD that follows, and `sum` stores it. Rows that are
 * not live get a z of zero: statistics that are not theirs could blow them up, layer by layer. */
template <dt_type TYPE, bool ADDS>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_forward_kernel(Tile tile, Norm norm, Array x, const step_args *step, ForwardEpilogue epilogue,
                             Array addend, ForwardEpilogue sum) {
  epilogue.weights = sum.weights = {};
  epilogue.z = nullptr;
  await_previous_kernel();
  if (tile.channel() >= tile.pitch) return;
  const Statistics statistics = norm.ranks ? norm.of_bunch(tile) : norm.running(tile.channel());
  if (norm.ranks && blockIdx.y == 0 && tile.is_first_thread())
    norm.keep(tile, statistics, float(step->bunch_rows) * float(tile.pixels.value));
  const Affine affine(norm, tile.channel(), statistics);
  const int rows = step ? step->rows : INT_MAX;
  auto normalise = [&](Coord coord, const Vec8 *values) {
    Vec8 v;
#pragma unroll
    for (int i = 0; i < VEC; i++) v[i] = coord.row < rows ? affine.z(values[0], i) : 0.f;
    if (!ADDS) return epilogue.store(coord, v, {});
    v = epilogue.apply(coord, v, {});
    v += values[ADDS];
    sum.store(coord, v, {});
  };
  if constexpr (ADDS)
    tile.for_pixels<TYPE>(ASCENDING, {x.data, addend.data}, normalise);
  else
    tile.for_pixels<TYPE>(ASCENDING, {x.data}, normalise);
}

/* Partials of the weight's gradient, sum(dz * x^), and of the bias's, sum(dz). */
template <dt_type TYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_wgrad_kernel(Tile tile, Norm norm, Array x, Array dy, ForwardEpilogue forward,
                           float *partials) {
  await_previous_kernel();
  Vec8 of_weight = {}, of_bias = {};
  if (tile.channel() < tile.pitch) {
    const Affine affine(norm, tile.channel(), norm.of_forward(tile));
    tile.for_pixels<TYPE>(DESCENDING, {x.data, dy.data}, [&](Coord coord, const Vec8 *values) {
      const Vec8 &value = values[0], dz = affine.dz(forward, coord, value, values[1]);
#pragma unroll
      for (int i = 0; i < VEC; i++) of_weight[i] += dz[i] * (value[i] - affine.mean[i]), of_bias[i] += dz[i];
    });
    const Vec8 variance = norm.of_forward(tile).variance;
#pragma unroll
    for (int i = 0; i < VEC; i++) of_weight[i] *= inverse_deviation(variance[i]);
  }
  tile.store_partials(of_weight, of_bias, partials);
}

/* `totals` are those two gradients over the whole bunch. The running statistics do not depend on x, and need
 * none. */
template <dt_type TYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    batchnorm_dgrad_kernel(Tile tile, Norm norm, Array x, Array dy, const step_args *step,
                           ForwardEpilogue forward, Array totals, BackwardEpilogue epilogue) {
  epilogue.out.type = epilogue.kept.type = TYPE;
  await_previous_kernel();
  if (tile.channel() >= tile.pitch) return;
  const Statistics statistics = norm.of_forward(tile);
  const Affine affine(norm, tile.channel(), statistics);
  Vec8 along = {}, mean_dz = {};
  if (norm.ranks) {
    along = totals.load(tile.channel()), mean_dz = totals.load(tile.pitch + tile.channel());
    const float count = float(max(step->bunch_rows, 1)) * float(tile.pixels.value);
#pragma unroll
    for (int i = 0; i < VEC; i++)
      along[i] = along[i] / count * inverse_deviation(statistics.variance[i]), mean_dz[i] /= count;
  }
  const int rows = step->rows;
  tile.for_pixels<TYPE>(ASCENDING, {x.data, dy.data}, [&](Coord coord, const Vec8 *values) {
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
    gathered = {plan.allocate<float>(size_t(ranks ? ranks->size : 1) * RANK_PARTS * pitch), DT_F32};
    saved = {plan.allocate<float>(2 * pitch), DT_F32};
    totals = {plan.allocate<float>(2 * pitch), DT_F32};
  }

  dt_status forward(const Context &context) override {
    const Tensor &x = context.x(index);
    const Norm norm = norm_for(context);
    Stream stream = context.stream;
    if (norm.ranks) {
      const Array own = gathered.from(size_t(ranks ? ranks->rank : 0) * RANK_PARTS * pitch);
      DT_TRY(launch(stream, grid_for(x), batchnorm_statistics_kernel<TYPE>, tile_for(x), x, context.step,
                    partials.values, own));
      DT_TRY(split_k_reduce(stream, partials, {own}));
      DT_TRY(context.plan.share_over_bunch(
          stream, {COLLECTIVE_ALLGATHER, gathered.data, size_t(norm.ranks) * RANK_PARTS * pitch, DT_F32}));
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
      DT_TRY(split_k_reduce(stream, partials, {totals}));
      DT_TRY(context.plan.share_over_bunch(stream,
                                           {COLLECTIVE_ALLREDUCE, totals.data, size_t(2) * pitch, DT_F32}));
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
    int vecs = MAX_STRIP_VECS;
    while (vecs / 2 * VEC >= pitch) vecs /= 2;
    return {x.pixels, vecs, x.rows * x.pixels, pitch};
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
  Array gathered = {}, saved = {}, totals = {};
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
