/* A sequence has as many targets as inputs, or thrice as many. So the loss reads them where they lie in the
 * slab, a warp for each frame, and nothing is gathered. */
#include "kernels/cuda/runtime/sequence.cuh"

namespace {

/* The slab's row of targets for a frame, counted through a step's rows; or -1 if it is not live. */
__device__ int64_t target_of(const slab &data, const step_args &step, int frame, int row_frames) {
  const int row = frame / row_frames, t = frame % row_frames;
  if (row >= step.rows) return -1;
  const row_descriptor descriptor = data.rows[step.first_row + row];
  return t < sequence_live_frames(descriptor, row_frames) ? int64_t(descriptor.target) + t : -1;
}

/* A block for each step. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    weigh_frames_kernel(const LaunchArgs *args, int first, int row_frames, const float *class_weights,
                        BunchWeight *totals) {
  await_previous_kernel();
  const slab data = args->data;
  const step_args step = args->steps[first + blockIdx.x];
  double weight = 0.;
  for (int row = threadIdx.x; row < step.rows; row += BLOCK_THREADS) {
    const row_descriptor descriptor = data.rows[step.first_row + row];
    const int live = sequence_live_frames(descriptor, row_frames);
    if (class_weights && data.target_type == DT_I32) {
      const int32_t *labels = static_cast<const int32_t *>(data.targets) + descriptor.target;
      for (int t = 0; t < live; t++) weight += class_weights[labels[t]];
    } else {
      weight += live;
    }
  }
  weight = block_sum(weight);
  if (threadIdx.x == 0) totals[first + blockIdx.x] = {float(weight), float(step.rows)};
}

/* One frame's targets, as the gather and targets_weigh would make them. */
struct Targets {
  const float *mean, *scale, *class_weights;
  float smoothing;
  int count;
  const float *values; /* NULL with a label */
  int label;

  __device__ float operator[](int j) const {
    const float target = values ? (values[j] - mean[j]) * scale[j] : float(count == 1 ? label : label == j);
    return (class_weights ? class_weights[j] : 1.f) * loss_smooth_target(target, smoothing, count);
  }
};

struct Frames {
  const LaunchArgs *args;
  const step_args *step;     /* one of its own */
  const BunchWeight *totals; /* for each of those; NULL in evaluation */
  int row_frames;
  Tensor z, dy; /* by frame */
  float *losses;
  int32_t *labels; /* NULL in training */
};

__global__ void __launch_bounds__(BLOCK_THREADS) loss_kernel(Loss loss, Targets targets, Frames frames) {
  await_previous_kernel();
  const int frame = int(item_index() / 32), lane = threadIdx.x % 32, n = loss.outputs;
  if (frame >= frames.z.rows) return;
  const slab data = frames.args->data;
  const int64_t target = data.targets ? target_of(data, *frames.step, frame, frames.row_frames) : -1;
  const float *z = static_cast<const float *>(frames.z.address(frames.z.index({frame, 0, 0})));
  float weight = 1.f, sum = 0.f;
  if (frames.totals) {
    const BunchWeight total = frames.totals[frames.step - frames.args->steps];
    weight = loss_reciprocal_mean(total.weight, total.rows);
  }
  const float dz_weight = weight * frames.step->row_weight;
  auto emit = [&](int j, float dz) {
    if (frames.totals) frames.dy.store_one(frames.dy.index({frame, 0, j}), dz * dz_weight);
  };

  targets.label =
      target >= 0 && data.target_type == DT_I32 ? static_cast<const int32_t *>(data.targets)[target] : -1;
  if (target >= 0 && data.target_type == DT_F32)
    targets.values = static_cast<const float *>(data.targets) + target * n * loss_target_planes(loss.kind);
  if (target < 0) {
    for (int j = lane; j < n; j += 32) emit(j, 0.f);
  } else if (loss.kind == LOSS_COMPRESSED) {
    const float *t = targets.values;
    for (int j = lane; j < n; j += 32) {
      const loss_term term = loss.of_output(loss.common(), z[j], t[COMPRESSED_CLEAN * n + j],
                                            t[COMPRESSED_NOISY * n + j], t[COMPRESSED_COSINE * n + j]);
      sum += term.loss;
      emit(j, term.dz);
    }
    sum = warp_sum(sum);
  } else {
    sum = loss.of_row(z, targets, emit);
  }
  if (lane != 0) return;
  frames.losses[frame] = sum * weight;
  if (frames.labels) frames.labels[frame] = targets.label;
}

/* `x` is by frame. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    clear_kernel(const LaunchArgs *args, int row_frames, Tensor x) {
  await_previous_kernel();
  if (item_index() >= x.size() / VEC) return;
  if (target_of(args->data, args->steps[0], x.coord(item_index()).row, row_frames) < 0)
    x.store(item_index() * VEC, {});
}

} // namespace

dt_status sequence_weigh_frames(const Plan &plan, Stream stream, int first, int count) {
  DT_TRY(launch(stream, {unsigned(count), BLOCK_THREADS}, weigh_frames_kernel, plan.args, first,
                plan_frames(&plan.spec), plan.class_weights, plan.bunch_weights));
  return plan.share_over_bunch(stream, {COLLECTIVE_ALLREDUCE, plan.bunch_weights + first,
                                        count * sizeof(BunchWeight) / sizeof(float), DT_F32});
}

dt_status sequence_loss(const Context &context) {
  const Plan &plan = context.plan;
  const int row_frames = plan_frames(&plan.spec);
  Loss loss = plan.loss;
  Targets targets = {plan.gather_tables.target_mean, plan.gather_tables.target_scale, nullptr, 0.f,
                     loss.outputs};
  Frames frames = {
      plan.args, plan.args->steps,  nullptr, row_frames, context.pass.y.back().by_frame(row_frames),
      {},        context.row_losses};
  if (context.step) {
    frames.step = context.step, frames.totals = plan.bunch_weights;
    frames.dy = context.pass.dy.back().by_frame(row_frames);
    targets.class_weights = plan.class_weights;
    if (loss.kind == LOSS_XENT) targets.smoothing = plan.spec.label_smoothing;
  } else {
    frames.labels = context.pass.labels;
    loss.weight_of_0 = loss.weight_of_1 = 1.f;
  }
  return launch(context.stream, grid_over(size_t(frames.z.rows) * 32), loss_kernel, loss, targets, frames);
}

dt_status sequence_clear_dead_frames(const Context &context, int stage) {
  const int row_frames = plan_frames(&context.plan.spec);
  const Tensor x = context.x(stage).by_frame(row_frames);
  return launch(context.stream, grid_over(x.size() / VEC), clear_kernel, context.plan.args, row_frames, x);
}
