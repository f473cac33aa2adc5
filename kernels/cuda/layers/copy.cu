/* A stage with no operation of its own: an activation or dropout that stands alone, or a change between
 * images and flat values. */
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/layers/layers.cuh"

/* Each value keeps its place in its frame, counted in (channel, y, x) order. The divisors are a frame's
 * pixels.
 */
template <class Epilogue>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    reshape_kernel(Tensor from, FastDivmod from_pixels, FastDivmod to_pixels, Epilogue epilogue) {
  await_previous_kernel();
  if (item_index() >= epilogue.out.size() / VEC) return;
  const Coord coord = epilogue.out.coord(item_index());
  const auto [frame, within] = to_pixels.divmod(coord.pixel);
  Vec8 v = {};
#pragma unroll
  for (int i = 0; i < VEC; i++) {
    if (coord.channel + i >= epilogue.out.channels) continue;
    const auto [channel, pixel] = from_pixels.divmod((coord.channel + i) * to_pixels.value + within);
    v[i] = from.load_one(from.index({coord.row, frame * from_pixels.value + pixel, channel}));
  }
  epilogue.store(coord, v);
}

namespace {
struct Copy : Layer {
  int stage;
  explicit Copy(int index) : stage(index) {}

  template <class Epilogue>
  dt_status move(const Context &context, const Tensor &from, const Epilogue &epilogue) const {
    if (from.channels == epilogue.out.channels) return pointwise(context.stream, from, epilogue);
    const int frames = plan_frames(&context.plan.spec);
    return launch(context.stream, grid_over(epilogue.out.size() / VEC), reshape_kernel<Epilogue>, from,
                  from.pixels / frames, epilogue.out.pixels / frames, epilogue);
  }

  dt_status forward(const Context &context) override {
    return move(context, context.x(stage), context.forward_epilogue(stage));
  }
  dt_status dgrad(const Context &context) override {
    return move(context, context.dy(stage), context.dgrad_epilogue(stage));
  }
};
} // namespace

std::unique_ptr<Layer> make_copy(Plan &, int stage) { return std::make_unique<Copy>(stage); }
