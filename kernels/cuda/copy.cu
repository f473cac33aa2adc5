/* A stage with no operation of its own: an activation or dropout that stands alone, or an image made flat. */
#include "kernels/cuda/plan.cuh"

/* Flat values are in (channel, y, x) order. */
static __global__ void __launch_bounds__(BLOCK_THREADS) flatten(Tensor image, Activate sink) {
  await_previous_kernel();
  if (item_index() >= sink.out.size() / OCTET) return;
  const Place place = sink.out.place(item_index());
  Octet v = {};
#pragma unroll
  for (int i = 0; i < OCTET; i++) {
    const int unit = place.channel + i;
    if (unit < sink.out.channels)
      v[i] = image.load_one(image.index({place.row, unit % image.pixels, unit / image.pixels}));
  }
  sink.put(place, v);
}

static __global__ void __launch_bounds__(BLOCK_THREADS) unflatten(Tensor flat, Backpropagate sink) {
  await_previous_kernel();
  if (item_index() >= sink.out.size() / OCTET) return;
  const Place place = sink.out.place(item_index());
  Octet v = {};
#pragma unroll
  for (int i = 0; i < OCTET; i++)
    if (place.channel + i < sink.out.channels)
      v[i] = flat.load_one(flat.index({place.row, 0, (place.channel + i) * sink.out.pixels + place.pixel}));
  sink.put(place, v);
}

namespace {
struct Copy : Layer {
  int stage;
  bool flattens;
  Copy(int index, const ::stage &s) : stage(index), flattens(s.in.channels != s.out.channels) {}

  dt_status forward(const Work &work) override {
    const Activate sink = work.forward_sink(stage);
    if (!flattens) return pointwise(work.lane, work.input_of(stage), sink);
    return launch(work.lane, grid_over(sink.out.size() / OCTET), flatten, work.input_of(stage), sink);
  }

  dt_status backward(const Work &work) override {
    const Backpropagate sink = work.backward_sink(stage);
    if (!flattens) return pointwise(work.lane, work.pass.errors[stage], sink);
    return launch(work.lane, grid_over(sink.out.size() / OCTET), unflatten, work.pass.errors[stage], sink);
  }
};
} // namespace

std::unique_ptr<Layer> make_copy(Plan &plan, int stage) {
  return std::make_unique<Copy>(stage, plan.stages[stage]);
}
