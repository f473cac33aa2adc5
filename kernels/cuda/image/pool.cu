/* Pooling layers. Forward records the cell that each window chose. Backward has a thread for each input
 * octet, which gathers from the windows that hold it, so overlapping windows need no atomics. */
#include "kernels/cuda/image/pool.cuh"
#include "kernels/cuda/plan.cuh"

namespace {

/* The usual pool has a byte for each choice, and bf16 values. Its kernels are compiled knowing that, since
 * they wait on memory, and fewer registers let more threads wait at once. */
template <class Tap>
constexpr bool IS_NARROW = sizeof(Tap) == 1;

/* `choices` is NULL where nothing will go backward. */
template <class Tap>
__global__ void __launch_bounds__(BLOCK_THREADS, IS_NARROW<Tap> ? 4 : 2)
    pool_forward(Pooling pooling, Tensor in, Raster raster, Draws draws, Choices<Tap> *choices,
                 Activate sink) {
  if (IS_NARROW<Tap>) in.type = DT_BF16;
  sink.weights = {};
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= sink.out.rows) return;
  sink.put(spot, pool_window(pooling, in, spot, draws, choices ? choices + item_index() : nullptr));
}

template <class Tap>
__global__ void __launch_bounds__(BLOCK_THREADS, IS_NARROW<Tap> ? 4 : 2)
    pool_backward(Pooling pooling, Tensor errors, Raster raster, const Choices<Tap> *choices,
                  Backpropagate sink) {
  if (IS_NARROW<Tap>) errors.type = sink.values.type = sink.out.type = DT_BF16;
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= sink.out.rows) return;
  const Raw fetched = sink.fetch(spot);
  sink.put(spot, pool_errors(pooling, errors, spot, choices), fetched);
}

template <class Tap>
class Pool : public Layer {
public:
  Pool(Plan &plan, int index) : index(index), pooling(plan.stages[index]) {
    const bool chooses = pooling.kind != STAGE_AVGPOOL;
    skips_relu = chooses && index > 0 && plan.stages[index - 1].activation == ACTIVATION_RELU;
    if (skips_relu) pooling.floor = 0.f;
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
  if (plan.type == DT_BF16 && Sweep(plan.stages[stage]).taps() <= UINT8_MAX) {
    plan.note("pool-narrow");
    return std::make_unique<Pool<uint8_t>>(plan, stage);
  }
  plan.note("pool-wide");
  return std::make_unique<Pool<uint32_t>>(plan, stage);
}
