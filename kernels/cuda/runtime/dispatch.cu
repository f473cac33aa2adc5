/* Which kernels run a stage: those of the first fast path that supports it, or else the general path's. cuDNN
 * may take passes of a convolution from either. The choice follows from the shapes and the GPU alone, never
 * from timing. */
#include "kernels/cuda/cudnn/conv.cuh"
#include "kernels/cuda/fused/fused.cuh"
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

static const FastPath *const fast_paths[] = {&hopper_dense_path,   &short_wgrad_path, &narrow_conv_path,
                                             &hopper_stem_path,    &hopper_conv_path, &hopper_gru_path,
                                             &global_average_path, &narrow_pool_path};

static std::unique_ptr<Layer> make_own_layer(Plan &plan, int stage) {
  for (const FastPath *path : fast_paths)
    if (!plan.spec.general_path && path->supports(plan, stage)) return path->make(plan, stage);

  switch (plan.stages[stage].kind) {
  case STAGE_DENSE: return make_dense(plan, stage);
  case STAGE_CONV:
  case STAGE_UPCONV:
    return plan.stages[stage].groups > 1 ? make_grouped_conv(plan, stage) : make_conv(plan, stage);
  case STAGE_AVGPOOL:
  case STAGE_MAXPOOL:
  case STAGE_STOCHPOOL: return make_pool(plan, stage);
  case STAGE_COPY: return make_copy(plan, stage);
  case STAGE_ADD: return make_add(plan, stage);
  case STAGE_BATCHNORM: return make_batchnorm(plan, stage);
  case STAGE_LAYERNORM: return make_layernorm(plan, stage);
  case STAGE_LRN: return make_lrn(plan, stage);
  case STAGE_GRU: return make_gru(plan, stage);
  case STAGE_HISTORY: return make_history(plan, stage);
  }
  __builtin_unreachable();
}

static std::unique_ptr<Layer> make_layer(Plan &plan, int stage) {
  std::unique_ptr<Layer> layer;
  if (plan.stages[stage].kind == STAGE_CONV && !narrow_conv_path.supports(plan, stage))
    layer = make_cudnn_conv(plan, stage, make_own_layer, hopper_conv_path.supports(plan, stage));
  return layer ? std::move(layer) : make_own_layer(plan, stage);
}

/* Kernels count a bunch's pixels in an int. */
static dt_status check_pixels(const plan_spec &spec, shape s) {
  const double MAX_PIXELS = 1 << 30,
               pixels = double(std::max(spec.rows, spec.eval_rows)) * s.height * s.width;
  if (pixels < MAX_PIXELS) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "a layer has %.0f pixels on one GPU, and the limit is %.0f. Use a smaller bunch.", pixels,
                 MAX_PIXELS);
}

dt_status choose_kernels(Plan &plan) {
  const bool fuses = plan_trains(&plan.spec) && !plan.spec.general_path && !plan.spec.gather.is_sequence;
  plan.fuses_head = fuses && head_supports(plan);
  if (plan.fuses_head) plan.note("head");
  for (int i = 0; i < plan.spec.stage_count; i++) {
    for (shape s : {plan.stages[i].in, plan.stages[i].out}) DT_TRY(check_pixels(plan.spec, s));
    if (const stage s = stage_of_matrix(&plan.stages[i]); s.kind == STAGE_CONV) DT_TRY(conv_check_size(s));
    plan.layers.push_back(make_layer(plan, i));
    if (plan.overlaps_wgrads(i - 1)) plan.note("gradient-overlapped");
  }
  if (fuses) plan.whole_step = make_small_net(plan);
  return DT_OK;
}
