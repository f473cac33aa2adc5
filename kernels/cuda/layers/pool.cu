/* Max, average and stochastic pooling (ops/pool.cuh). Forward saves the argmax: the tap that each window
 * chose. Backward is a gather, with a thread for each input Vec8 that sums dy over the windows that hold it,
 * so overlapping windows need no atomics. */
#include "kernels/cuda/core/reduce.cuh"
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/specialize.cuh"
#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/ops/pool.cuh"

#include <cmath>

namespace {

/* These kernels are instruction-bound, and knowing the values' TYPE saves many. A pool is NARROW if
 * a choice fits a byte. */
template <bool NARROW>
using Chosen = Choices<NARROW ? 8 : 32>;

/* Backward takes the same Vec8 of several rows, which share all its index arithmetic. */
template <dt_type TYPE, bool NARROW>
constexpr int BACKWARD_ROWS = (TYPE == DT_BF16 && NARROW) ? 4 : 2;

struct Pooling {
  stage_kind kind;
  WindowGeometry geometry;
  float share; /* of each cell in an average */
  float floor; /* see pool_maximum */
};

/* pool_maximum on undecoded bf16, two channels to an instruction (bf16x2). */
template <class RawCells>
__device__ Vec8 pool_maximum_of_pairs(RawCells cells, float floor, Chosen<true> &chosen) {
  uint32_t best[VEC / 2], taps[VEC / 2];
#pragma unroll
  for (int i = 0; i < VEC / 2; i++) best[i] = encode_bf16_pair(floor, floor), taps[i] = ~0u;
  cells([&](int tap, const RawVec8 &raw) {
    const uint32_t pairs[] = {raw.first.x, raw.first.y, raw.first.z, raw.first.w};
#pragma unroll
    for (int i = 0; i < VEC / 2; i++) {
      auto as_pair = [](uint32_t bits) { return reinterpret_cast<const __nv_bfloat162 &>(bits); };
      const uint32_t wins = __hgt2_mask(as_pair(pairs[i]), as_pair(best[i]));
      reinterpret_cast<__nv_bfloat162 &>(best[i]) = __hmax2_nan(as_pair(pairs[i]), as_pair(best[i]));
      taps[i] = (tap * 0x10001u & wins) | (taps[i] & ~wins);
    }
  });
  chosen = {{__byte_perm(taps[0], taps[1], 0x6420), __byte_perm(taps[2], taps[3], 0x6420)}};
  return decode_bf16({best[0], best[1], best[2], best[3]});
}

template <dt_type TYPE, bool NARROW>
__device__ Vec8 pool_window(const Pooling &pooling, const Tensor &in, ImageCoord coord,
                            const PhiloxDraws &draws, Chosen<NARROW> &chosen) {
  const WindowGeometry &geometry = pooling.geometry;
  const Array image = in.from(in.index({coord.row, 0, coord.channel}));
  auto raw_cells = [&](auto use) {
    for_points<3>(
        geometry.y.cells(coord.point.y), geometry.x.cells(coord.point.x),
        [&](Point cell) {
          return image.fetch(unsigned((cell.y * geometry.x.in + cell.x) * in.channel_pitch));
        },
        [&](Point cell, const RawVec8 &raw) { use(geometry.tap(coord.point, cell), raw); });
  };
  auto cells = [&](auto use) {
    raw_cells([&](int tap, const RawVec8 &raw) { use(tap, image.decode(raw)); });
  };

  if (pooling.kind == STAGE_AVGPOOL) return pool_average(cells, pooling.share);
  if (pooling.kind == STAGE_STOCHPOOL && !draws.step) return pool_expectation(cells);
  if constexpr (TYPE == DT_BF16 && NARROW)
    if (pooling.kind == STAGE_MAXPOOL) return pool_maximum_of_pairs(raw_cells, pooling.floor, chosen);
  const Pooled pooled =
      pooling.kind == STAGE_MAXPOOL
          ? pool_maximum(cells, pooling.floor)
          : pool_stochastic(cells, draws.of(coord.row, coord.pixel * in.channels + coord.channel));
  chosen = Chosen<NARROW>::of(pooled);
  return pooled.value;
}

/* `choices` has an entry for each Vec8 of the output. It is NULL for an average, and in evaluation. */
template <dt_type TYPE, bool NARROW>
__global__ void __launch_bounds__(BLOCK_THREADS, TYPE == DT_BF16 && NARROW ? 4 : 3)
    pool_forward(Pooling pooling, Tensor in, ImageIndexer indexer, PhiloxDraws draws, Chosen<NARROW> *choices,
                 ForwardEpilogue epilogue) {
  in.type = TYPE;
  epilogue.weights = {};
  const ImageCoord coord = indexer.coord(item_index());
  await_previous_kernel();
  if (coord.row >= epilogue.out.rows || coord.channel >= in.channels) return;
  Chosen<NARROW> chosen = {};
  const Vec8 pooled = pool_window<TYPE, NARROW>(pooling, in, coord, draws, chosen);
  with_specialized<TYPE>(epilogue, [&](const ForwardEpilogue &plain) { plain.store(coord, pooled); });
  if (choices) choices[item_index()] = chosen;
}

/* A block sums `vecs` Vec8s over one row's pixels, which would take a lone thread long. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    global_average_kernel(Tensor in, int vecs, float share, ForwardEpilogue epilogue) {
  __shared__ Vec8 scratch[BLOCK_THREADS];
  epilogue.weights = {};
  const int row = blockIdx.x, first = blockIdx.y * vecs * VEC, channel = first + threadIdx.x * VEC;
  await_previous_kernel();
  Vec8 mean = column_sums(in.slice(row, 1), in.pixels, in.channel_pitch, first, vecs, scratch);
#pragma unroll
  for (int i = 0; i < VEC; i++) mean[i] *= share;
  if (int(threadIdx.x) < vecs && channel < in.channels) epilogue.store({row, 0, channel}, mean);
}

template <dt_type TYPE, bool NARROW>
__global__ void __launch_bounds__(BLOCK_THREADS, 3)
    pool_backward(Pooling pooling, Tensor dy, ImageIndexer indexer, const Chosen<NARROW> *choices,
                  BackwardEpilogue epilogue) {
  constexpr int ROWS = BACKWARD_ROWS<TYPE, NARROW>;
  dy.type = epilogue.kept.type = epilogue.out.type = TYPE;
  const ImageCoord coord = indexer.coord(item_index());
  const int first_row = coord.row * ROWS, rows = dy.rows - first_row;
  await_previous_kernel();
  if (rows <= 0 || coord.channel >= dy.channels) return;

  struct Windows {
    RawVec8 dy[ROWS];
    Chosen<NARROW> chosen[ROWS];
  };
  const WindowGeometry &geometry = pooling.geometry;
  const size_t image = dy.index({first_row, 0, coord.channel}) / VEC;
  Vec8 dx[ROWS] = {};
  for_points<1>(
      geometry.y.windows(coord.point.y), geometry.x.windows(coord.point.x),
      [&](Point output) {
        const unsigned within = (output.y * geometry.x.out + output.x) * dy.channel_pitch;
        Windows windows = {};
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
          const size_t vec = image + (within / VEC + min(i, rows - 1) * (unsigned(dy.pitch()) / VEC));
          windows.dy[i] = dy.fetch(vec * VEC);
          if (choices) windows.chosen[i] = choices[vec];
        }
        return windows;
      },
      [&](Point output, const Windows &windows) {
        const int tap =
            choices ? geometry.tap(output, coord.point) : 0; /* in an average every channel "chose" 0 */
#pragma unroll
        for (int i = 0; i < ROWS; i++) windows.chosen[i].route(tap, dy.decode(windows.dy[i]), dx[i]);
      });

  with_specialized<TYPE>(epilogue, [&](const BackwardEpilogue &plain) {
    RawVec8 fetched[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++)
      fetched[i] = plain.fetch({first_row + min(i, rows - 1), coord.pixel, coord.channel});
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
#pragma unroll
      for (int j = 0; j < VEC; j++) dx[i][j] *= pooling.share;
      const Coord at = {first_row + i, coord.pixel, coord.channel};
      if (i < rows) plain.out.store_full_sectors(plain.out.index(at), plain.apply(at, dx[i], fetched[i]));
    }
  });
}

template <dt_type TYPE, bool NARROW>
class Pool : public Layer {
public:
  Pool(Plan &plan, int index) : index(index) {
    const stage &s = plan.stages[index];
    const bool chooses = s.kind != STAGE_AVGPOOL;
    skips_relu = NARROW && chooses && s.inputs[0] != NET_INPUT &&
                 plan.stages[s.inputs[0]].activation.kind == ACTIVATION_RELU;
    pooling = {s.kind, WindowGeometry(s), pool_share(s), skips_relu ? 0.f : -INFINITY};
    if (chooses && plan.needs_dgrad(index))
      choices = plan.allocate<Chosen<NARROW>>(plan.training.y[index].size() / VEC);
  }

  dt_status forward(const Context &context) override {
    const ForwardEpilogue epilogue = context.forward_epilogue(index);
    return launch(context.stream, grid_over(epilogue.out.size() / VEC), pool_forward<TYPE, NARROW>, pooling,
                  context.x(index), ImageIndexer(epilogue.out, pooling.geometry.x.out),
                  pool_draws(context.plan.stages[index], context.plan.spec.seed, context.step),
                  context.step ? choices : nullptr, epilogue);
  }

  dt_status dgrad(const Context &context) override {
    BackwardEpilogue epilogue = context.dgrad_epilogue(index);
    if (skips_relu) epilogue.activation.kind = ACTIVATION_NONE, epilogue.dropout.threshold = 0;
    return launch(context.stream, grid_over_rows(epilogue.out, BACKWARD_ROWS<TYPE, NARROW>),
                  pool_backward<TYPE, NARROW>, pooling, context.dy(index),
                  ImageIndexer(epilogue.out, pooling.geometry.x.in), choices, epilogue);
  }

protected:
  int index;
  Pooling pooling;
  /* After a ReLU only positive cells are chosen. They have a slope of 1 and were not dropped, so backward
   * need not read the larger image again. */
  bool skips_relu;
  Chosen<NARROW> *choices = nullptr;
};

/* An average makes no choices, so its backward is narrow whatever the window. */
template <dt_type TYPE>
struct GlobalAverage : Pool<TYPE, true> {
  using Pool<TYPE, true>::Pool;

  dt_status forward(const Context &context) override {
    const Tensor &x = context.x(this->index);
    const int vecs = strip_vecs(x.channel_pitch, 32);
    return launch(context.stream, {dim3(x.rows, divide_up(x.channel_pitch, vecs * VEC)), BLOCK_THREADS},
                  global_average_kernel, x, vecs, this->pooling.share, context.forward_epilogue(this->index));
  }
};

bool is_global_average(const Plan &plan, int stage) {
  const int MIN_PIXELS = 16;
  const ::stage &s = plan.stages[stage];
  return s.kind == STAGE_AVGPOOL && s.window.height == s.in.height && s.window.width == s.in.width &&
         s.window.pad_y + s.window.pad_x == 0 && s.in.height * s.in.width >= MIN_PIXELS;
}

std::unique_ptr<Layer> make_global_average(Plan &plan, int stage) {
  plan.note("pool-global");
  if (plan.type == DT_BF16) return std::make_unique<GlobalAverage<DT_BF16>>(plan, stage);
  return std::make_unique<GlobalAverage<DT_F32>>(plan, stage);
}

template <bool NARROW>
std::unique_ptr<Layer> make_typed(Plan &plan, int stage) {
  plan.note(NARROW ? "pool-narrow" : "pool-wide");
  if (plan.type == DT_BF16) return std::make_unique<Pool<DT_BF16, NARROW>>(plan, stage);
  return std::make_unique<Pool<DT_F32, NARROW>>(plan, stage);
}

bool is_narrow(const Plan &plan, int stage) {
  const ::stage &s = plan.stages[stage];
  const bool is_pool = s.kind == STAGE_AVGPOOL || s.kind == STAGE_MAXPOOL || s.kind == STAGE_STOCHPOOL;
  return is_pool && WindowGeometry(s).taps() <= UINT8_MAX;
}

} // namespace

std::unique_ptr<Layer> make_pool(Plan &plan, int stage) { return make_typed<false>(plan, stage); }

const FastPath global_average_path = {is_global_average, make_global_average};
const FastPath narrow_pool_path = {is_narrow, make_typed<true>};
