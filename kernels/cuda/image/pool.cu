/* Pooling layers. Forward records the cell that each window chose. Backward has a thread for each input
 * octet, which gathers from the windows that hold it, so overlapping windows need no atomics. */
#include "kernels/cuda/image/pool.cuh"
#include "kernels/cuda/plan.cuh"

namespace {

/* An octet's chosen taps. Tap is a byte, unless the window has too many cells for that. */
template <class Tap>
struct alignas(OCTET * sizeof(Tap)) Choices {
  Tap tap[OCTET];
};

struct Pooling {
  stage_kind kind;
  Sweep sweep;
  float share; /* of each cell in an average */
  float floor; /* see pool_maximum */
};

/* `choices` is NULL where nothing will go backward. */
template <class Tap>
__global__ void __launch_bounds__(BLOCK_THREADS)
    pool_forward(Pooling pooling, Tensor in, Raster raster, Draws draws, Choices<Tap> *choices,
                 Activate sink) {
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= sink.out.rows) return;
  if (spot.channel >= in.channels) return sink.out.store(sink.out.index(spot), {});

  const Sweep &sweep = pooling.sweep;
  const Array image = in.from(in.index({spot.row, 0, spot.channel}));
  auto cells = [&](auto use) {
    for_points<3>(
        sweep.y.cells(spot.point.y), sweep.x.cells(spot.point.x),
        [&](Point cell) { return image.fetch((cell.y * sweep.x.in + cell.x) * in.channel_pitch); },
        [&](Point cell, const Raw &raw) { use(sweep.tap(spot.point, cell), image.decode(raw)); });
  };

  Pooled<OCTET> pooled;
  if (pooling.kind == STAGE_AVGPOOL) {
    pooled = pool_average<OCTET>(cells, pooling.share);
  } else if (pooling.kind == STAGE_MAXPOOL) {
    pooled = pool_maximum<OCTET>(cells, pooling.floor);
  } else if (draws.step) {
    const uint4 drawn = draws.of(spot.row, spot.pixel * in.channels + spot.channel);
    pooled = pool_by_lot<OCTET>(cells, [&](int i) { return Draws::pick(drawn, i); });
  } else {
    pooled = pool_expectation<OCTET>(cells);
  }

  Octet values;
  Choices<Tap> chosen;
#pragma unroll
  for (int i = 0; i < OCTET; i++) values[i] = pooled.value[i], chosen.tap[i] = Tap(pooled.tap[i]);
  if (choices) choices[item_index()] = chosen;
  sink.put(spot, values);
}

/* `choices` is NULL for an average. */
template <class Tap>
__global__ void __launch_bounds__(BLOCK_THREADS)
    pool_backward(Pooling pooling, Tensor errors, Raster raster, const Choices<Tap> *choices,
                  Backpropagate sink) {
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= sink.out.rows || spot.channel >= errors.channels) return;

  struct Window {
    Raw errors;
    Choices<Tap> chosen;
  };
  const Sweep &sweep = pooling.sweep;
  const size_t image = errors.index({spot.row, 0, spot.channel});
  const Raw fetched = sink.fetch(spot);
  Octet sum = {};
  for_points<2>(
      sweep.y.windows(spot.point.y), sweep.x.windows(spot.point.x),
      [&](Point output) {
        const size_t at = image + (output.y * sweep.x.out + output.x) * errors.channel_pitch;
        return Window{errors.fetch(at), choices ? choices[at / OCTET] : Choices<Tap>{}};
      },
      [&](Point output, const Window &window) {
        const Octet error = errors.decode(window.errors);
        const Tap tap = choices ? Tap(sweep.tap(output, spot.point)) : 0;
#pragma unroll
        for (int i = 0; i < OCTET; i++)
          if (window.chosen.tap[i] == tap) sum[i] = fmaf(error[i], pooling.share, sum[i]);
      });
  sink.put(spot, sum, fetched);
}

template <class Tap>
class Pool : public Layer {
public:
  Pool(Plan &plan, int index) : index(index) {
    const stage &s = plan.stages[index];
    const Sweep sweep(s);
    const bool chooses = s.kind != STAGE_AVGPOOL;
    skips_relu = chooses && index > 0 && plan.stages[index - 1].activation == ACTIVATION_RELU;
    pooling = {s.kind, sweep, chooses ? 1.f : 1.f / float(sweep.taps()), skips_relu ? 0.f : -INFINITY};
    if (chooses && plan.spec.update != UPDATE_NONE && index > plan.first_weighted)
      choices = plan.allocate<Choices<Tap>>(plan.training.values[index].size() / OCTET);
  }

  dt_status forward(const Work &work) override {
    const Activate sink = work.forward_sink(index);
    return launch(work.lane, grid_over(sink.out.size() / OCTET), pool_forward<Tap>, pooling,
                  work.input_of(index), Raster(sink.out, pooling.sweep.x.out),
                  pool_draws(work.plan.stages[index], work.plan.spec.seed, work.step),
                  work.step ? choices : nullptr, sink);
  }

  dt_status backward(const Work &work) override {
    Backpropagate sink = work.backward_sink(index);
    if (skips_relu) sink.kind = ACTIVATION_NONE, sink.dropout.threshold = 0;
    return launch(work.lane, grid_over(sink.out.size() / OCTET), pool_backward<Tap>, pooling,
                  work.pass.errors[index], Raster(sink.out, pooling.sweep.x.in), choices, sink);
  }

private:
  int index;
  Pooling pooling;
  /* After a ReLU only positive cells are chosen. They have a slope of 1 and were not dropped, so backward
   * need not read the larger image again. */
  bool skips_relu;
  Choices<Tap> *choices = nullptr;
};

} // namespace

std::unique_ptr<Layer> make_pool(Plan &plan, int stage) {
  if (Sweep(plan.stages[stage]).taps() <= UINT8_MAX) {
    plan.note("pool");
    return std::make_unique<Pool<uint8_t>>(plan, stage);
  }
  plan.note("pool-wide");
  return std::make_unique<Pool<uint32_t>>(plan, stage);
}
