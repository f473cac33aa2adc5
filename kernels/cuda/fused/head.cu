/* A fused classifier head: a narrow last layer's forward (z = x w' + b), the loss and its dgrad (dx = dy w)
 * in one kernel, as two GEMVs for each row. Unfused they are three launch-bound kernels. */
#include "kernels/cuda/fused/fused.cuh"

#include <algorithm>
#include <cuda_pipeline.h>

enum { MAX_OUTPUTS = 32, STATIC_BYTES = 1024 };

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

/* By the whole block: starts to copy `count` values to shared memory. */
static __device__ void stage_async(Array to, Array from, int count) {
  for (int word = threadIdx.x; word < count * value_bytes(to.type) / 16; word += blockDim.x)
    __pipeline_memcpy_async(static_cast<uint4 *>(to.data) + word,
                            static_cast<const uint4 *>(from.data) + word, sizeof(uint4));
  __pipeline_commit();
}

/* By a warp. */
static __device__ float dot(Array x, Array w, int count) {
  float sum = 0.f;
#pragma unroll 4
  for (int at = threadIdx.x % 32 * VEC; at < count; at += 32 * VEC) {
    const Vec8 a = x.load(at), b = w.load(at);
#pragma unroll
    for (int i = 0; i < VEC; i++) sum = fmaf(a[i], b[i], sum);
  }
  return warp_sum(sum);
}

/* A block for each row, with that row and the weights in shared memory. The previous kernel is a forward, so
 * all but the row is loaded while that runs. */
template <dt_type TYPE>
static __global__ void __launch_bounds__(512) head_kernel(Head head, BackwardEpilogue epilogue) {
  head.input.type = head.dy.type = head.weights.operand.type = epilogue.out.type = epilogue.kept.type = TYPE;
  head.targets.type = DT_F32;
  extern __shared__ uint4 staged[];
  __shared__ float z[MAX_OUTPUTS], targets[MAX_OUTPUTS], dy[MAX_OUTPUTS];
  const int row = blockIdx.x, outputs = head.loss.outputs, pitch = head.place.pitch, thread = threadIdx.x;
  const Array x = {staged, TYPE}, w = x.from(pitch);
  stage_async(w, head.weights.operand.from(head.place.weights), outputs * pitch);
  const bool live = row < head.step->rows;
  const float weight = head.step->row_weight;
  const float bias = thread < outputs ? head.weights.load_one(head.place.biases + thread) : 0.f,
              target = thread < outputs ? head.targets.load_one(head.targets.index({row, 0, thread})) : 0.f;

  await_previous_kernel();
  stage_async(x, head.input.slice(row, 1), pitch);
  auto fetch = [&](int at) { return at < pitch ? epilogue.fetch(epilogue.out.coord(row, at)) : RawVec8{}; };
  RawVec8 fetched = fetch(thread * VEC);
  if (thread < outputs) z[thread] = bias, targets[thread] = target;
  __pipeline_wait_prior(0);
  __syncthreads();

  for (int output = thread / 32; output < outputs; output += blockDim.x / 32) {
    const float sum = dot(x, w.from(output * pitch), pitch);
    if (thread % 32 == 0) z[output] += sum;
  }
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

  for (int at = thread * VEC; at < pitch; at += blockDim.x * VEC) {
    const RawVec8 kept = fetched;
    fetched = fetch(at + blockDim.x * VEC);
    Vec8 sum = {};
#pragma unroll 4
    for (int j = 0; j < outputs; j++) {
      const Vec8 line = w.load(j * pitch + at);
#pragma unroll
      for (int i = 0; i < VEC; i++) sum[i] = fmaf(dy[j], line[i], sum[i]);
    }
    epilogue.store(epilogue.out.coord(row, at), sum, kept);
  }
}

static size_t staged_bytes(const Plan &plan) {
  return size_t(plan.loss.outputs + 1) * plan.places.back().pitch * type_bytes(plan.type);
}

/* Every row reads all the weights, so a large bunch is better served by GEMMs. */
bool head_supports(const Plan &plan) {
  const int last = plan.spec.stage_count - 1;
  const size_t weights = size_t(plan.loss.outputs) * plan.places[last].pitch;
  return plan.stages[last].kind == STAGE_DENSE && plan.needs_dgrad(last) &&
         plan.loss.kind != LOSS_LIKELIHOOD && plan.loss.outputs <= MAX_OUTPUTS && weights <= 64 << 10 &&
         staged_bytes(plan) + STATIC_BYTES <= plan.device->shared_bytes &&
         weights * plan.training.rows <= 8 << 20;
}

dt_status head_forward_and_dgrad(const Context &context) {
  const Plan &plan = context.plan;
  const int last = plan.spec.stage_count - 1;
  const Head head = {context.x(last),   context.targets, context.dy(last), plan.weights,
                     plan.places[last], plan.loss,       context.step,     context.row_losses};
  /* A kernel of cuDNN's may let the next one start before the gather has ended. */
  const bool may_follow_cudnn = plan.cudnn && plan.stages[last - 1].kind == STAGE_CONV;
  /* Forward has work for a warp an output, and dgrad for a thread a Vec8. */
  const unsigned warps = std::clamp(std::max(plan.loss.outputs, head.place.pitch / (32 * VEC)), 4, 16);
  return launch(may_follow_cudnn ? context.stream.without_overlap() : context.stream,
                {unsigned(context.pass.rows), 32 * warps, staged_bytes(plan)},
                plan.type == DT_BF16 ? head_kernel<DT_BF16> : head_kernel<DT_F32>, head,
                context.dgrad_epilogue(last));
}
