/* A dense layer's general path (dense.cuh): three cuBLASLt GEMMs, each followed by an unfused epilogue. */
#include "kernels/cuda/layers/dense.cuh"

#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/ops/bias.cuh"

#include <algorithm>

CublasDense::CublasDense(Plan &plan, int index, const char *wgrad_name) : Dense(plan, index) {
  plan.note("dense-cublas");
  if (plan.trains(stage)) {
    plan.note(wgrad_name);
    bias_scratch = plan.allocate<float>(
        bias_scratch_floats(shaped(plan.stages[stage].out, plan.wgrad_rows(stage), plan.type)));
  }
  if (plan.type == DT_F32) return;
  const size_t forward = size_t(plan.max_rows()) * place.rows;
  accumulators = plan.allocate<float>(
      frames * std::max(forward, plan.needs_dgrad(stage) ? size_t(plan.training.rows) * place.pitch : 0));
}

template <class Epilogue>
dt_status CublasDense::multiply(const Context &context, const Gemm &gemm, const Epilogue &epilogue) const {
  const Array result = {accumulators ? accumulators : epilogue.out.data, DT_F32};
  DT_TRY(cublas_gemm(context.stream, context.plan.spec.precision, gemm, {result, gemm.n}));
  return pointwise(context.stream, result, epilogue);
}

dt_status CublasDense::forward(const Context &context) {
  return multiply(context, forward_gemm(context), context.forward_epilogue(stage));
}

dt_status CublasDense::dgrad(const Context &context) {
  return multiply(context, dgrad_gemm(context), context.dgrad_epilogue(stage));
}

dt_status CublasDense::wgrad(const Context &context) {
  const UpdateEpilogue epilogue = context.wgrad_epilogue(stage);
  /* cuBLAS does not round a GEMM of fp32 operands to bf16. */
  const bool direct =
      epilogue.deferred.data && (epilogue.deferred.type == DT_F32 || context.plan.type == DT_BF16);
  const Array dw = direct ? epilogue.deferred : Array{context.plan.gradients, DT_F32};
  if (stage_has_bias(&context.plan.stages[stage]))
    DT_TRY(bias_gradient(context.stream, context.wgrad_operand(stage, context.dy(stage)), bias_scratch,
                         epilogue));
  DT_TRY(cublas_gemm(context.stream, context.plan.spec.precision, wgrad_gemm(context),
                     {dw.from(place.weights), place.pitch}));
  return direct ? DT_OK : update_matrix(context.stream, dw, place, epilogue);
}

std::unique_ptr<Layer> make_dense(Plan &plan, int stage) {
  return std::make_unique<CublasDense>(plan, stage);
}
