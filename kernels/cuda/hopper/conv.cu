/* A convolution as an implicit GEMM (implicit_gemm.cuh). */
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/hopper/implicit_gemm.cuh"
#include "kernels/cuda/hopper/transpose.cuh"
#include "kernels/cuda/ops/im2col.cuh"

namespace {

/* A tap of a *thin* input, such as a grey or colour image, would fill a small part
 * of a product. So its few columns are stored after all, once for forward and the gradient, and these
 * convolve them with a window of one cell. */
class ImplicitConv : public Layer {
public:
  static bool is_thin(const WeightLayout &place) { return place.channel_pitch % VEC != 0; }

  /* A thin input's columns are kept for all rows at once, which is worth only so much memory. The gradient
   * must fit even where none is taken, so that prediction computes as validation did. */
  static bool supports(const Plan &plan, int index) {
    const size_t MOST_COLUMN_BYTES = size_t(1) << 30;
    const stage &s = plan.stages[index];
    if (s.kind != STAGE_CONV || plan.spec.precision == PRECISION_FP32) return false;
    const WeightLayout &place = plan.places[index];
    const Sweep sweep = product_sweep(s, place);
    const Tensor images = is_thin(place) ? columns_of(s, place, plan.type, plan.most_rows())
                                         : shaped(s.in, plan.most_rows(), plan.type);
    if (is_thin(place) && images.size() * type_bytes(plan.type) > MOST_COLUMN_BYTES) return false;
    return implicit_fits(*plan.device, sweep, images.rows) &&
           implicit_wgrad_fits(*plan.device, sweep, images);
  }

  /* The window that the tensor cores see. */
  static Sweep product_sweep(stage s, const WeightLayout &place) {
    if (is_thin(place)) s.in = s.out, s.window = {1, 1, 1, 1, 0, 0};
    return Sweep(s);
  }

  ImplicitConv(Plan &plan, int index)
      : index(index), place(plan.places[index]), sweep(product_sweep(plan.stages[index], place)) {
    plan.note(is_thin(place) ? "conv-thin" : "conv-implicit");
    if (is_thin(place)) {
      columns = columns_of(plan.stages[index], place, plan.type, plan.most_rows());
      columns.data = plan.allocate_bytes(columns.size() * type_bytes(plan.type));
    }
    if (!plan_trains(&plan.spec)) return;
    const stage &s = plan.stages[index];
    const Tensor images = images_of(shaped(s.in, plan.spec.rows, plan.type)),
                 dy = shaped(s.out, plan.spec.rows, plan.type);
    plan.note("conv-forward-" + implicit_tiles(*plan.device, sweep, images, dy, false));
    if (plan.needs_dgrad(index)) {
      plan.note("conv-backward-" + implicit_tiles(*plan.device, sweep, dy, images, true));
      if (plan.type == DT_F32) plan.reserve_workspace(transposed_bytes(place.rows, place.pitch));
    }
    if (!plan.trains(index)) return;
    cut = implicit_wgrad_cut(*plan.device, sweep, images, place.rows);
    plan.note("conv-strips-" + std::to_string(cut.strips));
    parts = {plan.allocate<float>(size_t(cut.parts) * place.size()), cut.parts, place.size(), place.weights};
    if (plan.type == DT_F32) plan.reserve_workspace(transposed_bytes(dy.rows * dy.pixels, place.rows));
  }

  dt_status forward(const Context &context) override {
    const Tensor &input = context.x(index);
    if (is_thin(place))
      DT_TRY(im2col(context.stream, Sweep(context.plan.stages[index]), place.channel_pitch, input,
                    images_of(input)));
    return implicit_forward(context.stream, sweep, images_of(input), weights(context),
                            context.forward_epilogue(index));
  }

  dt_status dgrad(const Context &context) override {
    Matrix readable = weights(context);
    if (context.plan.type == DT_F32)
      DT_TRY(store_transposed(context.stream, readable, place.rows, place.pitch));
    return implicit_dgrad(context.stream, sweep, context.dy(index), readable, context.dgrad_epilogue(index));
  }

  dt_status wgrad(const Context &context) override {
    const Tensor &errors = context.dy(index);
    Matrix readable = {errors, place.rows};
    if (context.plan.type == DT_F32)
      DT_TRY(store_transposed(context.stream, readable, errors.rows * errors.pixels, place.rows));
    DT_TRY(implicit_wgrad(context.stream, sweep, images_of(context.x(index)), readable, place.rows,
                          cut.strips, parts));
    return split_k_reduce(context.stream, parts, context.wgrad_epilogue(index));
  }

private:
  Tensor images_of(const Tensor &input) const {
    return is_thin(place) ? columns.slice(0, input.rows) : input;
  }
  Matrix weights(const Context &context) const {
    return {context.plan.weights.operand.from(place.weights), place.pitch};
  }

  int index;
  WeightLayout place;
  Sweep sweep;
  Tensor columns = {};
  GradientCut cut = {};
  SplitK parts = {};
};

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<ImplicitConv>(plan, stage); }

} // namespace

const FastPath hopper_conv_path = {ImplicitConv::supports, make};
