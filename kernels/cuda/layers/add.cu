/* A residual add, where a skip connection ends: y = x0 + x1, and dx0 = dx1 = dy. */
#include "kernels/cuda/layers/layers.cuh"

namespace {
struct Add : Layer {
  int stage;
  explicit Add(int index) : stage(index) {}

  dt_status forward(const Context &context) override {
    if (batchnorm_takes_add(context.plan, stage - 1)) return DT_OK;
    return pointwise(context.stream, context.x(stage, 0), context.forward_epilogue(stage),
                     context.x(stage, 1));
  }

  /* Each input's gradient is dy itself. Where an epilogue would only copy that, the plan shares the memory.
   */
  dt_status dgrad(const Context &context) override {
    const Plan &plan = context.plan;
    for (int k = 0; k < plan.stages[stage].input_count; k++) {
      if (!graph_passes_back(plan.layout.links, &plan.stages[stage], k)) continue;
      const BackwardEpilogue epilogue = context.dgrad_epilogue(stage, k);
      if (epilogue.out.data != context.dy(stage).data)
        DT_TRY(pointwise(context.stream, context.dy(stage), epilogue));
    }
    return DT_OK;
  }
};
} // namespace

std::unique_ptr<Layer> make_add(Plan &, int stage) { return std::make_unique<Add>(stage); }
