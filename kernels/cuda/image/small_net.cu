/* The host's side of small_net.cuh: whether a net is small, and the sum of its gradients. */
#include "kernels/cuda/image/small_net_layout.cuh"

#include <algorithm>

namespace {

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
  SmallNetStep(Plan &plan, const SmallLayout &layout, int blocks)
      : constants(layout.constants), net(layout.net) {
    net.constants = plan.allocate<uint4>(constants.size() / 4);
    net.parts = {plan.allocate<float>(blocks * plan.parameters), blocks, int(plan.parameters), 0};
    for (int i = 0; i < net.stages; i++)
      biases.of_stage[i] = {int(plan.places[i].biases), int(plan.end_of(i))};
  }

  dt_status prepare(Device &device) override {
    return device_copy(&device, const_cast<uint4 *>(net.constants), constants.data(),
                       constants.size() * sizeof(int), nullptr);
  }

  dt_status gradients(const Work &work) override {
    DT_TRY(small_net_rows(work.lane, net,
                          {work.plan.weights, work.input, work.targets, work.step, work.row_losses,
                           work.input.data == work.pass.input.data}));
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
    if (s.kind == STAGE_COPY || (!stage_has_weights(&s) && s.window.height * s.window.width > UINT8_MAX))
      return false;
  }
  return least_words <= room_words;
}

/* Times count steps of a product's tile, and were fitted on an H100. The layers pay for their launches, of
 * which convolutions have most, and then for each round of rows, in tiles that so few channels hardly fill.
 * The rounds are the whole bunch's, so that the number of ranks does not choose the arithmetic. */
bool wins(const Plan &plan, const SmallLayout &layout) {
  const size_t rounds = divide_up<size_t>(plan.spec.bunch, plan.device->multiprocessors);
  const size_t PER_STAGE = 150, LAYERS_PER_CONV = 1600, LAYERS_PER_ROUND = 2000;
  const size_t convs = std::count_if(plan.stages.begin(), plan.stages.end(),
                                     [](const stage &s) { return s.kind == STAGE_CONV; });
  return rounds * (layout.tile_steps + PER_STAGE * plan.stages.size()) <=
         LAYERS_PER_CONV * convs + LAYERS_PER_ROUND * rounds;
}

} // namespace

std::unique_ptr<WholeStep> make_small_net(Plan &plan) {
  const size_t room_words = plan.device->shared_bytes / sizeof(float);
  if (plan.spec.update == UPDATE_NONE || !plan.device->has_tensor_formats ||
      plan.stages[0].kind != STAGE_CONV || plan.spec.stage_count > SMALL_NET_STAGES ||
      !might_fit(plan, room_words))
    return nullptr;

  const SmallLayout layout = small_net_lay_out(plan);
  const int rounds = divide_up(plan.spec.rows, plan.device->multiprocessors);
  if (size_t(layout.net.words) > room_words || !wins(plan, layout)) return nullptr;
  plan.note("small-net");
  return std::make_unique<SmallNetStep>(plan, layout, divide_up(plan.spec.rows, rounds));
}
