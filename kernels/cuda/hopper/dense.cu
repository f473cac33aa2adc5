/* A dense layer whose three GEMMs are kernels of gemm.cuh. In tf32, wgrad first transposes dy. */
#include "kernels/cuda/layers/dense.cuh"

#include "kernels/cuda/hopper/gemm.cuh"
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/hopper/tiling.cuh"
#include "kernels/cuda/hopper/transpose.cuh"

namespace {
struct HopperDense : Dense {
  SplitK split_k = {};

  HopperDense(Plan &plan, int index) : Dense(plan, index) {
    const int rows = plan.training.frames, in = place.pitch, out = place.rows;
    auto choose = [&](int m, int n, int k, EpilogueKind epilogue) {
      return choose_tiles(*plan.device, plan.type, m, n, k, epilogue);
    };
    plan.note("dense-wgmma");
    if (rows > 0 && !(plan.fuses_head && stage == plan.spec.stage_count - 1)) {
      plan.note("forward-" + choose(rows, out, in, epilogue_storing(plan.training.y[stage].type)).name());
      if (plan.needs_dgrad(stage)) plan.note("backward-" + choose(rows, in, out, EPILOGUE_DGRAD).name());
    }
    if (!plan.trains(stage)) return;

    const TileChoice wgrad = choose(out, in, plan.wgrad_rows(stage) * frames, EPILOGUE_WGRAD);
    plan.note("gradient-" + wgrad.name());
    if (plan.type == DT_F32)
      plan.reserve_workspace(stage, transposed_bytes(plan.wgrad_rows(stage) * frames, out));
    /* Neither a transpose before it nor a reduction after it, and not so large that it multicasts. */
    wgrad_can_overlap = plan.type == DT_BF16 && wgrad.global_splits == 1 && !wgrad.multicast;
    split_k = {nullptr, wgrad.global_splits, 0, place.weights};
    if (split_k.count == 1) return;
    split_k.size = place.size();
    split_k.values = plan.allocate<float>(size_t(split_k.count) * split_k.size);
  }

  dt_status forward(const Context &context) override {
    return by_frame(context, context.forward_epilogue(stage), [&](const ForwardEpilogue &epilogue) {
      return hopper_forward(context.stream, forward_gemm(context), epilogue);
    });
  }
  dt_status dgrad(const Context &context) override {
    return by_frame(context, context.dgrad_epilogue(stage), [&](const BackwardEpilogue &epilogue) {
      return hopper_dgrad(context.stream, dgrad_gemm(context), epilogue);
    });
  }
  dt_status wgrad(const Context &context) override {
    Gemm gemm = wgrad_gemm(context);
    if (context.plan.type == DT_F32) DT_TRY(store_transposed(context.stream, gemm.a, gemm.m, gemm.k));
    return hopper_wgrad(context.stream, gemm, split_k, context.wgrad_epilogue(stage));
  }
};

bool supports(const Plan &plan, int stage) {
  const bool grid_holds_rows =
      int64_t(plan.max_rows()) * plan_frames(&plan.spec) <= 65534 * MediumTiles::TILE_M;
  return plan.stages[stage].kind == STAGE_DENSE && plan.device->has_warpgroup_mma &&
         plan.spec.precision != PRECISION_FP32 && grid_holds_rows;
}

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<HopperDense>(plan, stage); }
} // namespace

const FastPath hopper_dense_path = {supports, make};
