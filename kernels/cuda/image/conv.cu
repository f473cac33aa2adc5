/* Convolution layers, and the choice among them. */
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/hopper/transpose.cuh"
#include "kernels/cuda/image/columns.cuh"
#include "kernels/cuda/image/implicit.cuh"
#include "kernels/cuda/plan.cuh"

#include <algorithm>

namespace {

int most_rows(const Plan &plan) { return std::max(plan.training.rows, plan.evaluation.rows); }

/* Any shape in any precision: cuBLAS multiplies the columns of a batch of rows at a time. */
class UnfoldedConv : public Layer {
public:
  UnfoldedConv(Plan &plan, int index) : index(index), sweep(plan.stages[index]), place(plan.places[index]) {
    const bool trains = plan.spec.update != UPDATE_NONE;
    columns = columns_of(plan.stages[index], place, plan.type, 1);
    const size_t row_bytes = size_t(columns.pixels) * place.pitch * type_bytes(plan.type);
    columns.rows = int(std::clamp<size_t>(BATCH_BYTES / row_bytes, 1, most_rows(plan)));
    columns.data = plan.allocate_bytes(columns.rows * row_bytes);
    if (!trains) return;
    gradient_columns = columns;
    gradient_columns.data = plan.allocate_bytes(columns.rows * row_bytes);
    parts = plan.allocate<float>(2 * size_t(place.rows) * place.pitch);
    bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.errors[index]));
  }

  dt_status forward(const Work &work) override {
    const Activate sink = work.forward_sink(index);
    for (int first = 0; first < sink.out.rows; first += columns.rows) {
      const Tensor sums = batch_of(sink.out, first);
      DT_TRY(unfold(work, first, columns));
      const Product product = {
          sums.rows * sums.pixels, place.rows, place.pitch, {columns, place.pitch}, weights(work, true)};
      DT_TRY(blas_multiply(work.lane, work.plan.spec.precision, product, {sums, place.rows}));
    }
    return pointwise(work.lane, sink.out, sink);
  }

  dt_status backward(const Work &work) override {
    const Backpropagate sink = work.backward_sink(index);
    for (int first = 0; first < sink.out.rows; first += columns.rows) {
      const Tensor errors = batch_of(work.pass.errors[index], first);
      const Product product = {
          errors.rows * errors.pixels, place.pitch, place.rows, {errors, place.rows}, weights(work, false)};
      DT_TRY(blas_multiply(work.lane, work.plan.spec.precision, product, {columns, place.pitch}));
      DT_TRY(columns_fold(work.lane, sweep, columns.slice(0, errors.rows), first, sink));
    }
    return DT_OK;
  }

  /* The first part holds the sum over the batches so far, and the second takes each later batch. */
  dt_status gradient(const Work &work) override {
    const Tensor &all_errors = work.pass.errors[index];
    const GradientSink sink = work.gradient_sink(index), first_part = {{parts, DT_F32}};
    const int size = place.rows * place.pitch;
    for (int first = 0; first < all_errors.rows; first += columns.rows) {
      const Tensor errors = batch_of(all_errors, first);
      const int count = first == 0 ? 1 : 2;
      DT_TRY(unfold(work, first, gradient_columns));
      const Product product = {place.rows,
                               place.pitch,
                               errors.rows * errors.pixels,
                               {errors, place.rows, true},
                               {gradient_columns, place.pitch}};
      DT_TRY(blas_multiply(work.lane, work.plan.spec.precision, product,
                           {{parts + (count - 1) * size, DT_F32}, place.pitch}));
      if (first + errors.rows == all_errors.rows)
        DT_TRY(parts_sum(work.lane, {parts, count, size, place.weights}, sink));
      else if (count == 2)
        DT_TRY(parts_sum(work.lane, {parts, count, size, 0}, first_part));
    }
    return bias_gradient(work.lane, all_errors, bias_scratch, sink);
  }

private:
  enum : size_t { BATCH_BYTES = 256 << 20 };

  Tensor batch_of(const Tensor &tensor, int first) const {
    return tensor.slice(first, std::min(columns.rows, tensor.rows - first));
  }

  Matrix weights(const Work &work, bool transposed) const {
    return {work.plan.weights.operand.from(place.weights), place.pitch, transposed};
  }

  dt_status unfold(const Work &work, int first, const Tensor &into) const {
    const Tensor images = batch_of(work.input_of(index), first);
    return columns_unfold(work.lane, sweep, place.channel_pitch, images, into.slice(0, images.rows));
  }

  int index;
  Sweep sweep;
  placement place;
  Tensor columns, gradient_columns = {};
  float *parts = nullptr, *bias_scratch = nullptr;
};

/* bf16 and tf32 on Hopper. A tap of a *thin* input, such as a grey or colour image, would fill a small part
 * of a product. So its few columns are stored after all, once for forward and the gradient, and these
 * convolve them with a window of one cell. */
class ImplicitConv : public Layer {
public:
  static bool is_thin(const placement &place) { return place.channel_pitch % OCTET != 0; }

  /* A thin input's columns are kept for all rows at once, which is worth only so much memory. The gradient
   * must fit even where none is taken, so that prediction computes as validation did. */
  static bool fits(const Plan &plan, int index) {
    const size_t MOST_COLUMN_BYTES = size_t(1) << 30;
    const stage &s = plan.stages[index];
    const placement &place = plan.places[index];
    const Sweep sweep = product_sweep(s, place);
    const Tensor images = is_thin(place) ? columns_of(s, place, plan.type, most_rows(plan))
                                         : shaped(s.in, most_rows(plan), plan.type);
    if (is_thin(place) && images.size() * type_bytes(plan.type) > MOST_COLUMN_BYTES) return false;
    return plan.spec.precision != PRECISION_FP32 && implicit_fits(*plan.device, sweep, images.rows) &&
           implicit_gradient_fits(*plan.device, sweep, images);
  }

  /* The window that the tensor cores see. */
  static Sweep product_sweep(stage s, const placement &place) {
    if (is_thin(place)) s.in = s.out, s.window = {1, 1, 1, 1, 0, 0};
    return Sweep(s);
  }

  ImplicitConv(Plan &plan, int index)
      : index(index), place(plan.places[index]), sweep(product_sweep(plan.stages[index], place)) {
    if (is_thin(place)) {
      columns = columns_of(plan.stages[index], place, plan.type, most_rows(plan));
      columns.data = plan.allocate_bytes(columns.size() * type_bytes(plan.type));
    }
    if (plan.spec.update == UPDATE_NONE) return;
    const Pass &pass = plan.training;
    const Tensor images = images_of(index == 0 ? pass.input : pass.values[index - 1]);
    const Tensor &errors = pass.errors[index];
    cut = implicit_gradient_cut(*plan.device, sweep, images, place.rows);
    plan.note("conv-forward-" + implicit_tiles(*plan.device, sweep, images, errors, false));
    if (index > plan.first_weighted)
      plan.note("conv-backward-" + implicit_tiles(*plan.device, sweep, errors, images, true));
    plan.note("conv-strips-" + std::to_string(cut.strips));
    parts = {nullptr, cut.parts, int(plan.end_of(index) - place.weights), place.weights};
    parts.values = plan.allocate<float>(size_t(parts.count) * parts.size);
    if (plan.type == DT_BF16) return;
    plan.reserve_for_gradient(index, transposed_bytes(errors.rows * errors.pixels, place.rows));
    if (index > plan.first_weighted) plan.reserve_for_backward(transposed_bytes(place.rows, place.pitch));
  }

  dt_status forward(const Work &work) override {
    const Tensor &input = work.input_of(index);
    if (is_thin(place))
      DT_TRY(columns_unfold(work.lane, Sweep(work.plan.stages[index]), place.channel_pitch, input,
                            images_of(input)));
    return implicit_forward(work.lane, sweep, images_of(input), weights(work), work.forward_sink(index));
  }

  dt_status backward(const Work &work) override {
    Matrix readable = weights(work);
    if (work.plan.type == DT_F32) DT_TRY(store_transposed(work.lane, readable, place.rows, place.pitch));
    return implicit_backward(work.lane, sweep, work.pass.errors[index], readable, work.backward_sink(index));
  }

  dt_status gradient(const Work &work) override {
    const Tensor &errors = work.pass.errors[index];
    Matrix readable = {errors, place.rows};
    if (work.plan.type == DT_F32)
      DT_TRY(store_transposed(work.lane, readable, errors.rows * errors.pixels, place.rows));
    DT_TRY(implicit_gradient(work.lane, sweep, images_of(work.input_of(index)), readable, place.rows,
                             cut.strips, parts));
    return parts_sum(work.lane, parts, work.gradient_sink(index));
  }

private:
  Tensor images_of(const Tensor &input) const {
    return is_thin(place) ? columns.slice(0, input.rows) : input;
  }
  Matrix weights(const Work &work) const {
    return {work.plan.weights.operand.from(place.weights), place.pitch};
  }

  int index;
  placement place;
  Sweep sweep;
  Tensor columns = {};
  GradientCut cut = {};
  Parts parts = {};
};

} // namespace

dt_status conv_check_size(const stage &s) {
  const double MOST_VALUES = 1 << 30; /* one row's columns, and the weights, are indexed by an int */
  const double window = double(s.window.height) * s.window.width * padded_channels(s.in);
  const double lines = std::max(double(s.out.height) * s.out.width, double(padded_channels(s.out)));
  if (window * lines < MOST_VALUES) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "the convolution with a %dx%d window on %dx%dx%d values is too large for a GPU: it needs a matrix of "
      "%.0f "
      "values, and the limit is %.0f. Use a smaller window, image or channel count, a larger stride, or "
      "device=cpu.",
      s.window.height, s.window.width, s.in.channels, s.in.height, s.in.width, window * lines, MOST_VALUES);
}

std::unique_ptr<Layer> make_conv(Plan &plan, int stage) {
  if (ImplicitConv::fits(plan, stage)) {
    plan.note(ImplicitConv::is_thin(plan.places[stage]) ? "conv-thin" : "conv-implicit");
    return std::make_unique<ImplicitConv>(plan, stage);
  }
  plan.note("conv-unfolded");
  return std::make_unique<UnfoldedConv>(plan, stage);
}
