/* Pooling layers. Forward records the cell that each window chose. Backward has a thread for each input
 * octet, which gathers from the windows that hold it, so overlapping windows need no atomics. */
#include "kernels/cuda/image/plain_sink.cuh"
#include "kernels/cuda/image/pool.cuh"
#include "kernels/cuda/image/window.cuh"
#include "kernels/cuda/plan.cuh"

#include <cmath>

namespace {

/* These kernels are bound by their instructions, and knowing the values' TYPE saves many. A pool is NARROW if
 * a choice fits a byte. */
template <bool NARROW>
using Chosen = Choices<NARROW ? 8 : 32>;

/* Backward takes the same octet of several rows, which share all its index arithmetic. */
template <dt_type TYPE, bool NARROW>
constexpr int BACKWARD_ROWS = (TYPE == DT_BF16 && NARROW) ? 4 : 2;

struct Pooling {
  stage_kind kind;
  Sweep sweep;
  float share; /* of each cell in an average */
  float floor; /* see pool_maximum */
};

/* pool_maximum on undecoded bf16, two channels to an instruction. */
template <class RawCells>
__device__ Octet pool_maximum_of_pairs(RawCells cells, float floor, Chosen<true> &chosen) {
  uint32_t best[OCTET / 2], taps[OCTET / 2];
#pragma unroll
  for (int i = 0; i < OCTET / 2; i++) best[i] = encode_bf16_pair(floor, floor), taps[i] = ~0u;
  cells([&](int tap, const Raw &raw) {
    const uint32_t pairs[] = {raw.first.x, raw.first.y, raw.first.z, raw.first.w};
#pragma unroll
    for (int i = 0; i < OCTET / 2; i++) {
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
__device__ Octet pool_window(const Pooling &pooling, const Tensor &in, Spot spot, const Draws &draws,
                             Chosen<NARROW> &chosen) {
  const Sweep &sweep = pooling.sweep;
  const Array image = in.from(in.index({spot.row, 0, spot.channel}));
  auto raw_cells = [&](auto use) {
    for_points<3>(
        sweep.y.cells(spot.point.y), sweep.x.cells(spot.point.x),
        [&](Point cell) { return image.fetch(unsigned((cell.y * sweep.x.in + cell.x) * in.channel_pitch)); },
        [&](Point cell, const Raw &raw) { use(sweep.tap(spot.point, cell), raw); });
  };
  auto cells = [&](auto use) { raw_cells([&](int tap, const Raw &raw) { use(tap, image.decode(raw)); }); };

  if (pooling.kind == STAGE_AVGPOOL) return pool_average(cells, pooling.share);
  if (pooling.kind == STAGE_STOCHPOOL && !draws.step) return pool_expectation(cells);
  if constexpr (TYPE == DT_BF16 && NARROW)
    if (pooling.kind == STAGE_MAXPOOL) return pool_maximum_of_pairs(raw_cells, pooling.floor, chosen);
  const Pooled pooled = pooling.kind == STAGE_MAXPOOL
                            ? pool_maximum(cells, pooling.floor)
                            : pool_by_lot(cells, draws.of(spot.row, spot.pixel * in.channels + spot.channel));
  chosen = Chosen<NARROW>::of(pooled);
  return pooled.value;
}

/* `choices` has an entry for each octet of the output. It is NULL for an average, and in evaluation. */
template <dt_type TYPE, bool NARROW>
__global__ void __launch_bounds__(BLOCK_THREADS, TYPE == DT_BF16 && NARROW ? 4 : 3)
    pool_forward(Pooling pooling, Tensor in, Raster raster, Draws draws, Chosen<NARROW> *choices,
                 Activate sink) {
  in.type = TYPE;
  sink.weights = {};
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= sink.out.rows || spot.channel >= in.channels) return;
  Chosen<NARROW> chosen = {};
  sink.put(spot, pool_window<TYPE, NARROW>(pooling, in, spot, draws, chosen));
  if (choices) choices[item_index()] = chosen;
}

template <dt_type TYPE, bool NARROW>
__global__ void __launch_bounds__(BLOCK_THREADS, 3)
    pool_backward(Pooling pooling, Tensor errors, Raster raster, const Chosen<NARROW> *choices,
                  Backpropagate sink) {
  constexpr int ROWS = BACKWARD_ROWS<TYPE, NARROW>;
  errors.type = sink.values.type = sink.out.type = TYPE;
  const Spot spot = raster.spot(item_index());
  const int first_row = spot.row * ROWS, rows = errors.rows - first_row;
  await_previous_kernel();
  if (rows <= 0 || spot.channel >= errors.channels) return;

  struct Windows {
    Raw errors[ROWS];
    Chosen<NARROW> chosen[ROWS];
  };
  const Sweep &sweep = pooling.sweep;
  const size_t image = errors.index({first_row, 0, spot.channel}) / OCTET;
  Octet sums[ROWS] = {};
  for_points<1>(
      sweep.y.windows(spot.point.y), sweep.x.windows(spot.point.x),
      [&](Point output) {
        const unsigned within = (output.y * sweep.x.out + output.x) * errors.channel_pitch;
        Windows windows = {};
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
          const size_t octet =
              image + (within / OCTET + min(i, rows - 1) * (unsigned(errors.pitch()) / OCTET));
          windows.errors[i] = errors.fetch(octet * OCTET);
          if (choices) windows.chosen[i] = choices[octet];
        }
        return windows;
      },
      [&](Point output, const Windows &windows) {
        const int tap =
            choices ? sweep.tap(output, spot.point) : 0; /* in an average every channel "chose" 0 */
#pragma unroll
        for (int i = 0; i < ROWS; i++)
          windows.chosen[i].route(tap, errors.decode(windows.errors[i]), sums[i]);
      });

  with_plain_sink<TYPE>(sink, [&](const Backpropagate &plain) {
    Raw fetched[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++)
      fetched[i] = plain.fetch({first_row + min(i, rows - 1), spot.pixel, spot.channel});
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
#pragma unroll
      for (int j = 0; j < OCTET; j++) sums[i][j] *= pooling.share;
      const Place place = {first_row + i, spot.pixel, spot.channel};
      if (i < rows)
        plain.out.store_in_pairs(plain.out.index(place), plain.finish(place, sums[i], fetched[i]));
    }
  });
}

template <dt_type TYPE, bool NARROW>
class Pool : public Layer {
public:
  Pool(Plan &plan, int index) : index(index) {
    const stage &s = plan.stages[index];
    const bool chooses = s.kind != STAGE_AVGPOOL;
    skips_relu = chooses && index > 0 && plan.stages[index - 1].activation == ACTIVATION_RELU;
    pooling = {s.kind, Sweep(s), pool_share(s), skips_relu ? 0.f : -INFINITY};
    if (chooses && plan.spec.update != UPDATE_NONE && index > plan.first_weighted)
      choices = plan.allocate<Chosen<NARROW>>(plan.training.values[index].size() / OCTET);
  }

  dt_status forward(const Work &work) override {
    const Activate sink = work.forward_sink(index);
    return launch(work.lane, grid_over(sink.out.size() / OCTET), pool_forward<TYPE, NARROW>, pooling,
                  work.input_of(index), Raster(sink.out, pooling.sweep.x.out),
                  pool_draws(work.plan.stages[index], work.plan.spec.seed, work.step),
                  work.step ? choices : nullptr, sink);
  }

  dt_status backward(const Work &work) override {
    Backpropagate sink = work.backward_sink(index);
    if (skips_relu) sink.kind = ACTIVATION_NONE, sink.dropout.threshold = 0;
    return launch(work.lane, grid_over_rows(sink.out, BACKWARD_ROWS<TYPE, NARROW>),
                  pool_backward<TYPE, NARROW>, pooling, work.pass.errors[index],
                  Raster(sink.out, pooling.sweep.x.in), choices, sink);
  }

private:
  int index;
  Pooling pooling;
  /* After a ReLU only positive cells are chosen. They have a slope of 1 and were not dropped, so backward
   * need not read the larger image again. */
  bool skips_relu;
  Chosen<NARROW> *choices = nullptr;
};

template <bool NARROW>
std::unique_ptr<Layer> make_typed(Plan &plan, int stage) {
  plan.note(NARROW ? "pool-narrow" : "pool-wide");
  if (plan.type == DT_BF16) return std::make_unique<Pool<DT_BF16, NARROW>>(plan, stage);
  return std::make_unique<Pool<DT_F32, NARROW>>(plan, stage);
}

} // namespace

std::unique_ptr<Layer> make_pool(Plan &plan, int stage) {
  return Sweep(plan.stages[stage]).taps() <= UINT8_MAX ? make_typed<true>(plan, stage)
                                                       : make_typed<false>(plan, stage);
}
