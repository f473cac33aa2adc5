/* The host's side of small_net_kernel.cuh: whether a net is small, and the reduction of the blocks'
 * gradients. */
#include "kernels/cuda/fused/fused.cuh"
#include "kernels/cuda/fused/small_net_layout.cuh"

#include <algorithm>

namespace {

/* Where each stage's biases start and end. */
struct BiasRanges {
  Span of_stage[SMALL_NET_STAGES];
};

__global__ void __launch_bounds__(BLOCK_THREADS)
    small_net_reduce_kernel(SplitK split_k, int vecs, BiasRanges biases, UpdateEpilogue epilogue) {
  const int column = blockIdx.x * vecs * VEC, mine = column + threadIdx.x * VEC;
  epilogue.biases = split_k.size, epilogue.end = SIZE_MAX;
#pragma unroll
  for (const Span range : biases.of_stage)
    if (mine >= range.first && mine < range.end) epilogue.biases = range.first;
  await_previous_kernel();
  split_k.sum(column, vecs, epilogue);
}

class SmallNetStep : public WholeStep {
public:
  SmallNetStep(Plan &plan, const SmallLayout &layout, int blocks) : net(layout.net) {
    net.constants = reinterpret_cast<const uint4 *>(plan.upload(layout.constants));
    net.split_k = {plan.allocate<float>(blocks * plan.layout.floats), blocks, int(plan.layout.floats), 0};
    for (int i = 0; i < net.stages; i++)
      biases.of_stage[i] = {int(plan.places[i].biases), int(plan.places[i].end)};

    int upper = 1; /* the first stage's wgrad comes after every dgrad, and so is a share by itself */
    while (upper < net.stages && !plan.trains(upper)) upper++;
    if (2 * blocks > plan.device->sm_count) upper = net.stages;
    const int middle = upper < net.stages ? int(plan.places[upper].weights) : net.split_k.size;
    net.shares[0] = {{0, upper}, {0, middle}};
    net.shares[1] = {{upper, net.stages}, {middle, net.split_k.size}};
    net.share_count = upper < net.stages ? 2 : 1;
  }

  dt_status gradients(const Context &context) override {
    DT_TRY(small_net_launch(context.stream, net,
                            {context.plan.weights, context.input, context.targets, context.step,
                             context.row_losses, context.input.data == context.pass.input.data}));
    const int vecs = net.split_k.vecs_per_block();
    return launch(context.stream, net.split_k.grid(), small_net_reduce_kernel, net.split_k, vecs, biases,
                  context.wgrad_epilogue(0));
  }

private:
  SmallNet net;
  BiasRanges biases = {};
};

bool supports_stage(const Plan &plan, int index) {
  const stage &s = plan.stages[index];
  const bool is_pool = s.kind == STAGE_AVGPOOL || s.kind == STAGE_MAXPOOL || s.kind == STAGE_STOCHPOOL;
  const bool is_gemm = (s.kind == STAGE_DENSE || stage_is_plain_conv(&s)) && stage_has_bias(&s) &&
                       plan.trains(index) && stage_route(&plan.schedule, index) != ROUTE_FACTORS;
  return s.inputs[0] == index - 1 && !activation_keeps_input(s.activation) &&
         (is_gemm || (is_pool && WindowGeometry(s).taps() <= UINT8_MAX));
}

/* A plain chain that starts with a convolution. */
bool supports(const Plan &plan) {
  for (int i = 0; i < plan.spec.stage_count; i++)
    if (!supports_stage(plan, i)) return false;
  return plan.device->has_tensor_formats && plan.schedule.is_tiny && plan.stages[0].kind == STAGE_CONV &&
         plan.spec.stage_count <= SMALL_NET_STAGES && plan.loss.kind != LOSS_LIKELIHOOD;
}

/* Checked before the tables are made, which for a large net would take long. */
bool might_fit(const Plan &plan, size_t shared_words) {
  size_t least_words = 2 * plan.layout.floats;
  for (int i = 0; i < plan.spec.stage_count; i++) {
    const stage &s = plan.stages[i];
    const size_t padded = size_t(s.in.height + 2 * s.window.pad_y) * (s.in.width + 2 * s.window.pad_x);
    least_words += plan.training.y[i].pitch() + (s.kind == STAGE_CONV ? padded * s.in.channels : 0);
  }
  return least_words <= shared_words;
}

/* Times count steps of a GEMM's tile, and were fitted on an H100. The layers pay for their launches, of
 * which convolutions have most, and then for each round of rows, in tiles that so few channels hardly fill.
 * The rounds are the whole bunch's, so that the number of ranks does not choose the arithmetic. */
bool wins(const Plan &plan, const SmallLayout &layout) {
  const size_t rounds = divide_up<size_t>(plan.spec.bunch, plan.device->sm_count);
  const size_t PER_STAGE = 150, LAYERS_PER_CONV = 1600, LAYERS_PER_ROUND = 2000;
  const size_t convs = std::count_if(plan.stages, plan.stages + plan.spec.stage_count,
                                     [](const stage &s) { return s.kind == STAGE_CONV; });
  return rounds * (layout.tile_steps + PER_STAGE * plan.spec.stage_count) <=
         LAYERS_PER_CONV * convs + LAYERS_PER_ROUND * rounds;
}

} // namespace

std::unique_ptr<WholeStep> make_small_net(Plan &plan) {
  const size_t shared_words = plan.device->shared_bytes / sizeof(float);
  if (!supports(plan) || !might_fit(plan, shared_words)) return nullptr;

  const SmallLayout layout = small_net_lay_out(plan);
  const int rounds = divide_up(plan.spec.rows, plan.device->sm_count);
  if (size_t(layout.net.words) > shared_words || !wins(plan, layout)) return nullptr;
  plan.note("small-net");
  return std::make_unique<SmallNetStep>(plan, layout, divide_up(plan.spec.rows, rounds));
}
