/* A convolution as an implicit GEMM (implicit_gemm.cuh). */
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/hopper/implicit_gemm.cuh"
#include "kernels/cuda/hopper/transpose.cuh"
#include "kernels/cuda/ops/im2col.cuh"

namespace {

/* With few input channels, as in a grey or RGB image, one filter tap would fill a small part of an MMA's K.
 * Such a layer runs an explicit im2col, once for forward and wgrad, and then a 1x1 convolution over that. */
class ImplicitConv : public Layer {
public:
  static bool has_few_channels(const WeightLayout &place) { return place.channel_pitch % VEC != 0; }

  /* The im2col buffer holds all rows at once, which is worth only so much memory. wgrad must fit even where
   * none is run, so that prediction computes as validation did. */
  static bool supports(const Plan &plan, int index) {
    const size_t MAX_IM2COL_BYTES = size_t(1) << 30;
    const stage &s = plan.stages[index];
    if (!stage_is_plain_conv(&s) || plan.spec.precision == PRECISION_FP32) return false;
    const WeightLayout &place = plan.places[index];
    const WindowGeometry geometry = gemm_geometry(s, place);
    const Tensor x = has_few_channels(place) ? columns_of(s, place, plan.type, plan.max_rows())
                                             : shaped(s.in, plan.max_rows(), plan.type);
    if (has_few_channels(place) && x.size() * type_bytes(plan.type) > MAX_IM2COL_BYTES) return false;
    return implicit_fits(*plan.device, geometry, x.rows) && implicit_wgrad_fits(*plan.device, geometry, x);
  }

  /* The convolution that the GEMM kernels see. */
  static WindowGeometry gemm_geometry(stage s, const WeightLayout &place) {
    if (has_few_channels(place)) s.in = s.out, s.window = {1, 1, 1, 1, 0, 0, 1, 1};
    return WindowGeometry(s);
  }

  ImplicitConv(Plan &plan, int index)
      : index(index), place(plan.places[index]), geometry(gemm_geometry(plan.stages[index], place)) {
    plan.note(has_few_channels(place) ? "conv-thin" : "conv-implicit");
    if (has_few_channels(place)) {
      im2col_buffer = columns_of(plan.stages[index], place, plan.type, plan.max_rows());
      im2col_buffer.data = plan.allocate_bytes(im2col_buffer.size() * type_bytes(plan.type));
    }
    if (!plan_trains(&plan.spec)) return;
    const stage &s = plan.stages[index];
    const Tensor x = gemm_input(shaped(s.in, plan.spec.rows, plan.type)),
                 dy = shaped(s.out, plan.spec.rows, plan.type);
    plan.note("conv-forward-" + implicit_tiles(*plan.device, geometry, x, dy, false));
    if (plan.needs_dgrad(index)) {
      plan.note("conv-backward-" + implicit_tiles(*plan.device, geometry, dy, x, true));
      if (plan.type == DT_F32) plan.reserve_workspace(index, transposed_bytes(place.rows, place.pitch));
    }
    if (!plan.trains(index)) return;
    tiling = implicit_wgrad_tiling(*plan.device, geometry, x, place.rows);
    plan.note("conv-strips-" + std::to_string(tiling.warp_tiles));
    split_k = {plan.allocate<float>(size_t(tiling.splits) * place.size()), tiling.splits, place.size(),
               place.weights};
    if (plan.type == DT_F32) plan.reserve_workspace(index, transposed_bytes(dy.rows * dy.pixels, place.rows));
  }

  dt_status forward(const Context &context) override {
    const Tensor &input = context.x(index);
    if (has_few_channels(place))
      DT_TRY(im2col(context.stream, WindowGeometry(context.plan.stages[index]), place.channel_pitch, input,
                    gemm_input(input)));
    return implicit_forward(context.stream, geometry, gemm_input(input), weights(context),
                            context.forward_epilogue(index));
  }

  dt_status dgrad(const Context &context) override {
    Matrix operand = weights(context);
    if (context.plan.type == DT_F32)
      DT_TRY(store_transposed(context.stream, operand, place.rows, place.pitch));
    return implicit_dgrad(context.stream, geometry, context.dy(index), operand,
                          context.dgrad_epilogue(index));
  }

  dt_status wgrad(const Context &context) override {
    const Tensor &dy = context.dy(index);
    Matrix operand = {dy, place.rows};
    if (context.plan.type == DT_F32)
      DT_TRY(store_transposed(context.stream, operand, dy.rows * dy.pixels, place.rows));
    DT_TRY(implicit_wgrad(context.stream, geometry, gemm_input(context.x(index)), operand, place.rows,
                          tiling.warp_tiles, split_k));
    return split_k_reduce(context.stream, split_k, context.wgrad_epilogue(index));
  }

private:
  Tensor gemm_input(const Tensor &input) const {
    return has_few_channels(place) ? im2col_buffer.slice(0, input.rows) : input;
  }
  Matrix weights(const Context &context) const {
    return {context.plan.weights.operand.from(place.weights), place.pitch};
  }

  int index;
  WeightLayout place;
  WindowGeometry geometry;
  Tensor im2col_buffer = {};
  WgradTiling tiling = {};
  SplitK split_k = {};
};

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<ImplicitConv>(plan, stage); }

} // namespace

const FastPath hopper_conv_path = {ImplicitConv::supports, make};
