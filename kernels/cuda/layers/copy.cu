/* A stage with no operation of its own: an activation or dropout that stands alone, or an image made flat. */
#include "kernels/cuda/layers/layers.cuh"

/* Flat values are in (channel, y, x) order. */
static __global__ void __launch_bounds__(BLOCK_THREADS) flatten(Tensor image, ForwardEpilogue epilogue) {
  await_previous_kernel();
  if (item_index() >= epilogue.out.size() / VEC) return;
  const Coord coord = epilogue.out.coord(item_index());
  Vec8 v = {};
#pragma unroll
  for (int i = 0; i < VEC; i++) {
    const int unit = coord.channel + i;
    if (unit < epilogue.out.channels)
      v[i] = image.load_one(image.index({coord.row, unit % image.pixels, unit / image.pixels}));
  }
  epilogue.store(coord, v);
}

static __global__ void __launch_bounds__(BLOCK_THREADS) unflatten(Tensor flat, BackwardEpilogue epilogue) {
  await_previous_kernel();
  if (item_index() >= epilogue.out.size() / VEC) return;
  const Coord coord = epilogue.out.coord(item_index());
  Vec8 v = {};
#pragma unroll
  for (int i = 0; i < VEC; i++)
    if (coord.channel + i < epilogue.out.channels)
      v[i] =
          flat.load_one(flat.index({coord.row, 0, (coord.channel + i) * epilogue.out.pixels + coord.pixel}));
  epilogue.store(coord, v);
}

namespace {
struct Copy : Layer {
  int stage;
  bool flattens;
  Copy(int index, const ::stage &s) : stage(index), flattens(s.in.channels != s.out.channels) {}

  dt_status forward(const Context &context) override {
    const ForwardEpilogue epilogue = context.forward_epilogue(stage);
    if (!flattens) return pointwise(context.stream, context.x(stage), {}, epilogue);
    return launch(context.stream, grid_over(epilogue.out.size() / VEC), flatten, context.x(stage), epilogue);
  }

  dt_status dgrad(const Context &context) override {
    const BackwardEpilogue epilogue = context.dgrad_epilogue(stage);
    if (!flattens) return pointwise(context.stream, context.dy(stage), {}, epilogue);
    return launch(context.stream, grid_over(epilogue.out.size() / VEC), unflatten, context.dy(stage),
                  epilogue);
  }
};
} // namespace

std::unique_ptr<Layer> make_copy(Plan &plan, int stage) {
  return std::make_unique<Copy>(stage, plan.stages[stage]);
}
