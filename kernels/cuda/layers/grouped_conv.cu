/* A convolution with groups, computed directly: its GEMMs would be many and narrow, down to one channel each.
 *
 * A row of the weights is [tap][the group's input channels], unpadded. In forward and dgrad a thread makes a
 * Vec8, whose channels may lie in different groups. wgrad is split-K over bands of output pixels. */
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/ops/bias.cuh"

#include <algorithm>

namespace {

struct Groups {
  WindowGeometry geometry;
  FastDivmod inputs, outputs; /* a group's channels */
  Array weights;
  int pitch; /* of the weights' rows */
};

/* The sum of a[i] * b[i * b_stride]. */
__device__ float dot(Array a, Array b, int b_stride, int count) {
  float sum = 0.f;
  for (int i = 0; i < count; i++) sum = fmaf(a.load_one(i), b.load_one(size_t(i) * b_stride), sum);
  return sum;
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    grouped_forward_kernel(Groups conv, Tensor x, ImageIndexer indexer, ForwardEpilogue epilogue) {
  const ImageCoord coord = indexer.coord(item_index());
  await_previous_kernel();
  if (coord.row >= epilogue.out.rows) return;

  Vec8 z = {};
  conv.geometry.for_inputs(coord.point, [&](int tap, int pixel) {
#pragma unroll
    for (int i = 0; i < VEC; i++) {
      const int map = coord.channel + i, first = conv.outputs.divide(map) * conv.inputs.value;
      if (map < epilogue.out.channels)
        z[i] += dot(x.from(x.index({coord.row, pixel, first})),
                    conv.weights.from(map * conv.pitch + tap * conv.inputs.value), 1, conv.inputs.value);
    }
  });
  epilogue.store(coord, z);
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    grouped_dgrad_kernel(Groups conv, Tensor dy, ImageIndexer indexer, BackwardEpilogue epilogue) {
  const ImageCoord coord = indexer.coord(item_index());
  await_previous_kernel();
  if (coord.row >= epilogue.out.rows) return;

  Vec8 dx = {};
  conv.geometry.for_outputs(coord.point, [&](int tap, int pixel) {
#pragma unroll
    for (int i = 0; i < VEC; i++) {
      const FastDivmod::Result group = conv.inputs.divmod(coord.channel + i);
      const int first = group.quotient * conv.outputs.value;
      if (coord.channel + i < epilogue.out.channels)
        dx[i] += dot(dy.from(dy.index({coord.row, pixel, first})),
                     conv.weights.from(first * conv.pitch + tap * conv.inputs.value + group.remainder),
                     conv.pitch, conv.outputs.value);
    }
  });
  epilogue.store(coord, dx);
}

/* A thread sums one weight's gradient over band blockIdx.y of the outputs' lines. The padding stays zero. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    grouped_wgrad_kernel(Groups conv, Tensor x, Tensor dy, SplitK split_k) {
  const Axis &ys = conv.geometry.y, &xs = conv.geometry.x;
  const int weight = int(item_index()), map = weight / conv.pitch;
  const FastDivmod::Result tap = conv.inputs.divmod(weight % conv.pitch);
  await_previous_kernel();
  if (map >= dy.channels || tap.quotient >= conv.geometry.taps()) return;

  const int channel = conv.outputs.divide(map) * conv.inputs.value + tap.remainder;
  const int down = tap.quotient / xs.size, across = tap.quotient % xs.size;
  float sum = 0.f;
  for (size_t line = blockIdx.y; line < size_t(dy.rows) * ys.out; line += gridDim.y) {
    const int row = int(line / ys.out), out_y = int(line % ys.out), in_y = ys.input_at(out_y, down);
    for (int out_x = 0; out_x < xs.out && in_y >= 0; out_x++)
      if (const int in_x = xs.input_at(out_x, across); in_x >= 0)
        sum = fmaf(dy.load_one(dy.index({row, out_y * xs.out + out_x, map})),
                   x.load_one(x.index({row, in_y * xs.in + in_x, channel})), sum);
  }
  split_k.values[size_t(blockIdx.y) * split_k.size + weight] = sum;
}

class GroupedConv : public Layer {
public:
  GroupedConv(Plan &plan, int index) : index(index) {
    const stage &s = plan.stages[index];
    const WeightLayout &place = plan.places[index];
    conv = {WindowGeometry(s), stage_group_inputs(&s), s.out.channels / s.groups,
            plan.weights.operand.from(place.weights), place.pitch};
    if (!plan.trains(index)) return;
    const int size = place.rows * place.pitch;
    const size_t lines = size_t(plan.spec.rows) * s.out.height;
    const int bands = int(std::min({lines, divide_up<size_t>(WGRAD_THREADS, size), size_t(MAX_BANDS)}));
    split_k = {plan.allocate<float>(size_t(bands) * size), bands, size, place.weights};
    bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.dy[index]));
  }

  dt_status forward(const Context &context) override {
    const ForwardEpilogue epilogue = context.forward_epilogue(index);
    return launch(context.stream, grid_over(epilogue.out.size() / VEC), grouped_forward_kernel, conv,
                  context.x(index), ImageIndexer(epilogue.out, conv.geometry.x.out), epilogue);
  }

  dt_status dgrad(const Context &context) override {
    const BackwardEpilogue epilogue = context.dgrad_epilogue(index);
    return launch(context.stream, grid_over(epilogue.out.size() / VEC), grouped_dgrad_kernel, conv,
                  context.dy(index), ImageIndexer(epilogue.out, conv.geometry.x.in), epilogue);
  }

  dt_status wgrad(const Context &context) override {
    const UpdateEpilogue epilogue = context.wgrad_epilogue(index);
    Grid grid = grid_over(split_k.size);
    grid.blocks.y = split_k.count;
    DT_TRY(launch(context.stream, grid, grouped_wgrad_kernel, conv, context.x(index), context.dy(index),
                  split_k));
    DT_TRY(split_k_reduce(context.stream, split_k, epilogue));
    return stage_has_bias(&context.plan.stages[index])
               ? bias_gradient(context.stream, context.dy(index), bias_scratch, epilogue)
               : DT_OK;
  }

private:
  enum { WGRAD_THREADS = 1 << 19 /* fill any GPU */, MAX_BANDS = 1024 };

  int index;
  Groups conv;
  SplitK split_k = {};
  float *bias_scratch = nullptr;
};

} // namespace

std::unique_ptr<Layer> make_grouped_conv(Plan &plan, int stage) {
  return std::make_unique<GroupedConv>(plan, stage);
}
