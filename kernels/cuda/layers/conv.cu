/* A convolution as explicit im2col and a cuBLASLt GEMM, in batches of rows that bound the im2col matrix:
 *
 *   forward  z = im2col(x) w'      dgrad  dx = col2im(dy w)      wgrad  dw = dy' im2col(x)
 *
 * A transposed convolution swaps the first two, and x and dy in the third. */
#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/ops/bias.cuh"
#include "kernels/cuda/ops/im2col.cuh"

#include <algorithm>

namespace {

class Im2colConv : public Layer {
public:
  Im2colConv(Plan &plan, int index)
      : index(index), is_transposed(plan.stages[index].kind == STAGE_UPCONV),
        geometry(stage_of_matrix(&plan.stages[index])), place(plan.places[index]) {
    columns = columns_of(stage_of_matrix(&plan.stages[index]), place, plan.type, 1);
    const size_t row_bytes = size_t(columns.pixels) * place.pitch * type_bytes(plan.type);
    columns.rows = int(std::clamp<size_t>(BATCH_BYTES / row_bytes, 1, plan.max_rows()));
    columns.data = plan.allocate_bytes(columns.rows * row_bytes);
    if (!plan.trains(index)) return;
    wgrad_columns = columns;
    wgrad_columns.data = plan.allocate_bytes(columns.rows * row_bytes);
    partials = plan.allocate<float>(2 * size_t(place.rows) * place.pitch);
    bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.dy[index]));
  }

  dt_status forward(const Context &context) override {
    const ForwardEpilogue epilogue = context.forward_epilogue(index);
    DT_TRY(is_transposed ? spread(context, context.x(index), BackwardEpilogue::storing(epilogue.out))
                         : convolve(context, context.x(index), epilogue.out));
    return finish(context.stream, epilogue);
  }

  dt_status dgrad(const Context &context) override {
    const BackwardEpilogue epilogue = context.dgrad_epilogue(index);
    if (!is_transposed) return spread(context, context.dy(index), epilogue);
    DT_TRY(convolve(context, context.dy(index), epilogue.out));
    return finish(context.stream, epilogue);
  }

  /* Serial split-K over the batches: the first partial holds the sum so far, and the second takes each later
   * batch. */
  dt_status wgrad(const Context &context) override {
    const Tensor &images = is_transposed ? context.dy(index) : context.x(index);
    const Tensor &all_dy = is_transposed ? context.x(index) : context.dy(index);
    const UpdateEpilogue epilogue = context.wgrad_epilogue(index), into_first_partial = {{partials, DT_F32}};
    const int size = place.rows * place.pitch;
    for (int first = 0; first < all_dy.rows; first += columns.rows) {
      const Tensor dy = batch_of(all_dy, first);
      const int count = first == 0 ? 1 : 2;
      DT_TRY(im2col_batch(context, images, first, wgrad_columns));
      const Gemm gemm = {
          place.rows, place.pitch, dy.rows * dy.pixels, {dy, place.rows, true}, {wgrad_columns, place.pitch}};
      DT_TRY(cublas_gemm(context.stream, context.plan.spec.precision, gemm,
                         {{partials + (count - 1) * size, DT_F32}, place.pitch}));
      if (first + dy.rows == all_dy.rows)
        DT_TRY(split_k_reduce(context.stream, {partials, count, size, place.weights}, epilogue));
      else if (count == 2)
        DT_TRY(split_k_reduce(context.stream, {partials, count, size, 0}, into_first_partial));
    }
    return stage_has_bias(&context.plan.stages[index])
               ? bias_gradient(context.stream, context.dy(index), bias_scratch, epilogue)
               : DT_OK;
  }

private:
  enum : size_t { BATCH_BYTES = 256 << 20 };

  Tensor batch_of(const Tensor &tensor, int first) const {
    return tensor.slice(first, std::min(columns.rows, tensor.rows - first));
  }

  Matrix weights(const Context &context, bool transposed) const {
    return {context.plan.weights.operand.from(place.weights), place.pitch, transposed};
  }

  dt_status im2col_batch(const Context &context, const Tensor &all, int first, const Tensor &into) const {
    const Tensor images = batch_of(all, first);
    return im2col(context.stream, geometry, place.channel_pitch, images, into.slice(0, images.rows));
  }

  /* out = im2col(images) w' */
  dt_status convolve(const Context &context, const Tensor &images, const Tensor &out) const {
    for (int first = 0; first < out.rows; first += columns.rows) {
      const Tensor z = batch_of(out, first);
      DT_TRY(im2col_batch(context, images, first, columns));
      const Gemm gemm = {
          z.rows * z.pixels, place.rows, place.pitch, {columns, place.pitch}, weights(context, true)};
      DT_TRY(cublas_gemm(context.stream, context.plan.spec.precision, gemm, {z, place.rows}));
    }
    return DT_OK;
  }

  /* epilogue(col2im(maps w)) */
  dt_status spread(const Context &context, const Tensor &maps, const BackwardEpilogue &epilogue) const {
    for (int first = 0; first < maps.rows; first += columns.rows) {
      const Tensor batch = batch_of(maps, first);
      const Gemm gemm = {
          batch.rows * batch.pixels, place.pitch, place.rows, {batch, place.rows}, weights(context, false)};
      DT_TRY(cublas_gemm(context.stream, context.plan.spec.precision, gemm, {columns, place.pitch}));
      DT_TRY(col2im(context.stream, geometry, columns.slice(0, batch.rows), first, epilogue));
    }
    return DT_OK;
  }

  int index;
  bool is_transposed;
  WindowGeometry geometry;
  WeightLayout place;
  Tensor columns, wgrad_columns = {};
  float *partials = nullptr, *bias_scratch = nullptr;
};

} // namespace

dt_status conv_check_size(const stage &s) {
  const double MAX_VALUES = 1 << 30; /* one row's im2col matrix, and the weights, are indexed by an int */
  const double window = double(s.window.height) * s.window.width *
                        (s.groups > 1 ? stage_group_inputs(&s) : padded_channels(s.in));
  const double lines = std::max(double(s.out.height) * s.out.width, double(padded_channels(s.out)));
  if (window * lines < MAX_VALUES) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "the convolution with a %dx%d window on %dx%dx%d values is too large for a GPU: it needs a matrix of "
      "%.0f "
      "values, and the limit is %.0f. Use a smaller window, image or channel count, a larger stride, or "
      "device=cpu.",
      s.window.height, s.window.width, s.in.channels, s.in.height, s.in.width, window * lines, MAX_VALUES);
}

std::unique_ptr<Layer> make_conv(Plan &plan, int stage) {
  plan.note("conv-unfolded");
  return std::make_unique<Im2colConv>(plan, stage);
}
