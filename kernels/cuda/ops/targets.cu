#include "kernels/cuda/ops/targets.cuh"

/* A block for each step. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    sum_weights_kernel(const slab *data, const step_args *steps, int rows, const int32_t *labels,
                       const float *class_weights, BunchWeight *totals) {
  await_previous_kernel();
  const int live = steps[blockIdx.x].rows;
  const bool has_labels = data->target_type == DT_I32;
  double weight = 0.;
  for (int row = threadIdx.x; row < live; row += BLOCK_THREADS)
    weight += has_labels ? class_weights[labels[size_t(blockIdx.x) * rows + row]] : 1.f;
  weight = block_sum(weight);
  if (threadIdx.x == 0) totals[blockIdx.x] = {float(weight), float(live)};
}

dt_status targets_sum_weights(const Stream &stream, const slab *data, const step_args *steps, int count,
                              int rows, const int32_t *labels, const float *class_weights,
                              BunchWeight *totals) {
  return launch(stream, {unsigned(count), BLOCK_THREADS}, sum_weights_kernel, data, steps, rows, labels,
                class_weights, totals);
}

/* blockIdx.y is the step. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    weigh_kernel(const step_args *steps, Tensor targets, float smoothing, const float *class_weights,
                 const BunchWeight *totals) {
  await_previous_kernel();
  const size_t at = item_index();
  const int j = int(at % targets.pitch());
  if (at >= size_t(steps[blockIdx.y].rows) * targets.pitch() || j >= targets.channels) return;
  const float weight =
      totals ? class_weights[j] * loss_reciprocal_mean(totals[blockIdx.y].weight, totals[blockIdx.y].rows)
             : 1.f;
  float &target = static_cast<float *>(targets.data)[blockIdx.y * targets.size() + at];
  target = weight * loss_smooth_target(target, smoothing, targets.channels);
}

dt_status targets_weigh(const Stream &stream, const step_args *steps, int count, const Tensor &targets,
                        float smoothing, const float *class_weights, const BunchWeight *totals) {
  Grid grid = grid_over(targets.size());
  grid.blocks.y = count;
  return launch(stream, grid, weigh_kernel, steps, targets, smoothing, class_weights, totals);
}
