/* A fused classifier head: a narrow last layer's forward (z = x w' + b), the loss and its dgrad (dx = dy w)
 * in one kernel, as two GEMVs for each row. Unfused they are three launch-bound kernels. */
#include "kernels/cuda/fused/fused.cuh"

#include <algorithm>

enum { MAX_OUTPUTS = 32, IN_FLIGHT = 4 };

namespace {
struct Head {
  Tensor input, targets, dy;
  Weights weights;
  WeightLayout place;
  Loss loss;
  const step_args *step;
  float *row_losses;
};
} // namespace

/* One output of one row, by a warp. */
static __device__ float head_output(const Head &head, int row, int output) {
  const int pitch = head.place.pitch;
  const Array x = head.input.from(size_t(row) * pitch),
              w = head.weights.operand.from(head.place.weights + size_t(output) * pitch);
  const float bias = head.weights.load_one(head.place.biases + output);
  float sum = 0.f;
  for (int first = threadIdx.x % 32 * VEC; first < pitch; first += IN_FLIGHT * 32 * VEC) {
    RawVec8 raw_x[IN_FLIGHT] = {}, raw_w[IN_FLIGHT] = {};
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++)
      if (const int at = first + n * 32 * VEC; at < pitch) raw_w[n] = w.fetch(at);
    await_previous_kernel();
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++)
      if (const int at = first + n * 32 * VEC; at < pitch) raw_x[n] = x.fetch(at);
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++) {
      const Vec8 a = x.decode(raw_x[n]), b = w.decode(raw_w[n]);
#pragma unroll
      for (int i = 0; i < VEC; i++) sum = fmaf(a[i], b[i], sum);
    }
  }
  return warp_sum(sum) + bias;
}

/* A block for each row. Its second reading of the weights and the input comes from L1. The previous kernel is
 * a forward, so the step, the targets and the first weights are loaded while that runs. */
template <dt_type TYPE>
static __global__ void __launch_bounds__(512) head_kernel(Head head, BackwardEpilogue epilogue) {
  head.input.type = head.dy.type = head.weights.operand.type = epilogue.out.type = epilogue.kept.type = TYPE;
  head.targets.type = DT_F32;
  __shared__ float z[MAX_OUTPUTS], targets[MAX_OUTPUTS], dy[MAX_OUTPUTS];
  const int row = blockIdx.x, outputs = head.loss.outputs, thread = threadIdx.x;
  const bool live = row < head.step->rows;
  const float weight = head.step->row_weight;
  const float target = thread < outputs ? head.targets.load_one(head.targets.index({row, 0, thread})) : 0.f;
  for (int output = thread / 32; output < outputs; output += blockDim.x / 32) {
    const float value = head_output(head, row, output);
    if (thread % 32 == 0) z[output] = value;
  }
  await_previous_kernel(); /* for the threads that had no weights */
  if (thread < outputs) targets[thread] = target;
  __syncthreads();

  if (thread < 32) {
    const float loss = head.loss.of_usual_row<1>(z, targets, [&](int j, float dz) {
      dz = live ? dz * weight : 0.f;
      dy[j] = head.dy.type == DT_BF16 ? __bfloat162float(__float2bfloat16_rn(dz)) : dz;
      head.dy.store_one(head.dy.index({row, 0, j}), dz);
    });
    if (thread == 0) head.row_losses[row] = live ? loss : 0.f;
  }
  __syncthreads();

  for (int at = thread * VEC; at < head.place.pitch; at += blockDim.x * VEC) {
    const Coord coord = epilogue.out.coord(row, at);
    const BackwardEpilogue::Fetched fetched = epilogue.fetch(coord);
    Vec8 sum = {};
#pragma unroll 4
    for (int j = 0; j < outputs; j++) {
      const Vec8 w = head.weights.operand.load(head.place.weights + size_t(j) * head.place.pitch + at);
#pragma unroll
      for (int i = 0; i < VEC; i++) sum[i] = fmaf(dy[j], w[i], sum[i]);
    }
    epilogue.store(coord, sum, fetched);
  }
}

/* Every row reads all the weights, so a large bunch is better served by GEMMs. */
bool head_supports(const Plan &plan) {
  const int last = plan.spec.stage_count - 1;
  const size_t weights = size_t(plan.loss.outputs) * plan.places[last].pitch;
  return plan.stages[last].kind == STAGE_DENSE && plan.needs_dgrad(last) &&
         plan.loss.kind != LOSS_LIKELIHOOD && plan.loss.outputs <= MAX_OUTPUTS && weights <= 64 << 10 &&
         weights * plan.training.rows <= 8 << 20;
}

dt_status head_forward_and_dgrad(const Context &context) {
  const Plan &plan = context.plan;
  const int last = plan.spec.stage_count - 1;
  const Head head = {context.x(last),   context.targets, context.dy(last), plan.weights,
                     plan.places[last], plan.loss,       context.step,     context.row_losses};
  /* A kernel of cuDNN's may let the next one start before the gather has ended. */
  const bool may_follow_cudnn = plan.cudnn && plan.stages[last - 1].kind == STAGE_CONV;
  return launch(may_follow_cudnn ? context.stream.without_overlap() : context.stream,
                {unsigned(context.pass.rows), 32u * std::clamp(plan.loss.outputs, 4, 16)},
                plan.type == DT_BF16 ? head_kernel<DT_BF16> : head_kernel<DT_F32>, head,
                context.dgrad_epilogue(last));
}
