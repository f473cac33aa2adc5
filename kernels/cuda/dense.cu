/* A dense layer is three products over x [rows][in], w [out][in] and e [rows][out]:
 *
 *   forward  x w'      backward  e w      gradient  e' x
 *
 * On Hopper in bf16 and tf32 each is a kernel of ours that ends in its sink; tf32's gradient first transposes
 * e. Elsewhere cuBLAS computes it, and a second kernel passes it through the sink, except for a gradient over
 * few rows. */
#include "kernels/cuda/bias.cuh"
#include "kernels/cuda/head.cuh"
#include "kernels/cuda/hopper/product.cuh"
#include "kernels/cuda/hopper/tiling.cuh"
#include "kernels/cuda/hopper/transpose.cuh"
#include "kernels/cuda/plan.cuh"
#include "kernels/cuda/short_gradient.cuh"

#include <algorithm>

namespace {
struct Dense : Layer {
  int stage;
  bool is_head;

  Dense(Plan &plan, int index)
      : stage(index), is_head(index == plan.spec.stage_count - 1 && plan.training.rows && head_fits(plan)) {
    if (is_head) plan.note("head");
  }

  dt_status turn(const Work &work) override { return is_head ? head_turn(work) : Layer::turn(work); }

  Matrix weights(const Work &work, bool transposed) const {
    const placement &place = work.plan.places[stage];
    return {work.plan.weights.operand.from(place.weights), place.pitch, transposed};
  }
  Product forward_product(const Work &work) const {
    const Tensor &x = work.input_of(stage);
    return {x.rows, work.plan.places[stage].rows, x.pitch(), {x, x.pitch()}, weights(work, true)};
  }
  Product backward_product(const Work &work) const {
    const Tensor &e = work.pass.errors[stage];
    return {e.rows, work.plan.places[stage].pitch, e.pitch(), {e, e.pitch()}, weights(work, false)};
  }
  Product gradient_product(const Work &work) const {
    const Tensor &x = work.input_of(stage), &e = work.pass.errors[stage];
    return {e.pitch(), x.pitch(), x.rows, {e, e.pitch(), true}, {x, x.pitch()}};
  }
};

struct BlasDense : Dense {
  bool is_short;
  float *bias_scratch = nullptr;
  float *sums = nullptr; /* in bf16, so that a value is rounded once, after its sink */

  BlasDense(Plan &plan, int index) : Dense(plan, index), is_short(short_gradient_wins(plan)) {
    const placement &place = plan.places[stage];
    if (plan.training.rows) plan.note(is_short ? "gradient-short" : "gradient-cublas");
    if (plan.training.rows && !is_short)
      bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.errors[stage]));
    if (plan.type == DT_F32) return;
    const size_t forward = size_t(std::max(plan.training.rows, plan.evaluation.rows)) * place.rows;
    sums = plan.allocate<float>(
        std::max(forward, stage > plan.first_weighted ? size_t(plan.training.rows) * place.pitch : 0));
  }

  template <class Sink>
  dt_status multiply(const Work &work, const Product &product, const Sink &sink) const {
    const Array result = {sums ? sums : sink.out.data, DT_F32};
    DT_TRY(blas_multiply(work.lane, work.plan.spec.precision, product, {result, sink.out.pitch()}));
    return pointwise(work.lane, result, sink);
  }

  dt_status forward(const Work &work) override {
    return multiply(work, forward_product(work), work.forward_sink(stage));
  }
  dt_status backward(const Work &work) override {
    return multiply(work, backward_product(work), work.backward_sink(stage));
  }

  dt_status gradient(const Work &work) override {
    if (is_short) return short_gradient(work, stage);
    const placement &place = work.plan.places[stage];
    const GradientSink sink = work.gradient_sink(stage);
    /* cuBLAS does not round fp32 operands' products to bf16. */
    const bool direct = sink.deferred.data && (sink.deferred.type == DT_F32 || work.plan.type == DT_BF16);
    const Array gradients = direct ? sink.deferred : Array{work.plan.gradients, DT_F32};
    DT_TRY(bias_gradient(work.lane, work.pass.errors[stage], bias_scratch, sink));
    DT_TRY(blas_multiply(work.lane, work.plan.spec.precision, gradient_product(work),
                         {gradients.from(place.weights), place.pitch}));
    return direct ? DT_OK : update_range(work.lane, gradients, place.weights, place.biases, nullptr, sink);
  }
};

struct HopperDense : Dense {
  Parts parts = {};

  HopperDense(Plan &plan, int index) : Dense(plan, index) {
    const int rows = plan.training.rows, in = plan.places[stage].pitch, out = plan.places[stage].rows;
    if (rows == 0) return;
    auto choose = [&](int m, int n, int k, ProductEnd end) {
      return choose_tiles(*plan.device, plan.type, m, n, k, end);
    };
    if (!is_head)
      plan.note("forward-" + choose(rows, out, in, ends_in(plan.training.values[stage].type)).name());
    if (!is_head && stage > plan.first_weighted)
      plan.note("backward-" + choose(rows, in, out, ends_in(plan.type)).name());

    const TileChoice gradient = choose(out, in, rows, ENDS_IN_GRADIENT);
    plan.note("gradient-" + gradient.name());
    if (plan.type == DT_F32) plan.reserve_for_gradient(stage, transposed_bytes(rows, out));
    parts = {nullptr, gradient.parts, 0, plan.places[stage].weights};
    if (parts.count == 1) return;
    parts.size = int(plan.end_of(stage) - parts.first);
    parts.values = plan.allocate<float>(size_t(parts.count) * parts.size);
  }

  dt_status forward(const Work &work) override {
    return hopper_forward(work.lane, forward_product(work), work.forward_sink(stage));
  }
  dt_status backward(const Work &work) override {
    return hopper_backward(work.lane, backward_product(work), work.backward_sink(stage));
  }
  dt_status gradient(const Work &work) override {
    Product product = gradient_product(work);
    if (work.plan.type == DT_F32) DT_TRY(store_transposed(work.lane, product.a, product.m, product.k));
    return hopper_gradient(work.lane, product, parts, work.gradient_sink(stage));
  }
};
} // namespace

std::unique_ptr<Layer> make_dense(Plan &plan, int stage) {
  const bool grid_holds_rows = plan.training.rows <= 65534 * MediumTiles::HEIGHT;
  if (plan.device->has_warpgroup_mma && grid_holds_rows && plan.spec.precision != PRECISION_FP32) {
    plan.note("dense-wgmma");
    return std::make_unique<HopperDense>(plan, stage);
  }
  plan.note("dense-cublas");
  return std::make_unique<BlasDense>(plan, stage);
}
