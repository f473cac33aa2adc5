/* STAGE_HISTORY (kernels/sequence.h): the frames that the last batch ended with, and then the input. */
#include "kernels/cuda/layers/layers.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    history_kernel(const LaunchArgs *args, Tensor past, Tensor x, Tensor out) {
  await_previous_kernel();
  if (item_index() >= out.size() / VEC) return;
  const Coord coord = out.coord(item_index());
  Vec8 v = {};
  if (coord.pixel >= past.pixels)
    v = x.load(x.index({coord.row, coord.pixel - past.pixels, coord.channel}));
  else if (args->continues(coord.row))
    v = past.load(past.index(coord));
  out.store(out.index(coord), v);
}

namespace {
struct History : Layer {
  int stage;
  Tensor past;

  History(Plan &plan, int index) : stage(index), past(plan.evaluation.y[index]) {
    past.pixels -= plan.stages[index].in.height * plan.stages[index].in.width;
    past.data = plan.allocate_bytes(past.size() * type_bytes(past.type));
  }

  dt_status forward(const Context &context) override {
    const Tensor &out = context.pass.y[stage];
    const size_t bytes = type_bytes(out.type), kept = past.pitch() * bytes;
    DT_TRY(launch(context.stream, grid_over(out.size() / VEC), history_kernel, context.plan.args, past,
                  context.x(stage), out));
    CUDA_TRY(cudaMemcpy2DAsync(past.data, kept, out.address(out.pitch() - past.pitch()), out.pitch() * bytes,
                               kept, out.rows, cudaMemcpyDeviceToDevice, context.stream.handle));
    return DT_OK;
  }

  dt_status dgrad(const Context &) override {
    return DT_FAIL(DT_FAILED, "a plan that carries does not train");
  }
};
} // namespace

std::unique_ptr<Layer> make_history(Plan &plan, int stage) { return std::make_unique<History>(plan, stage); }
