/* A run's state as plain floats: import, snapshots and export, and block momentum, which averages it.
 * Between steps `plan.gradients` is not in use, and serves as scratch here; its padding stays zero. */
#include "kernels/cuda/runtime/exchange.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

#include "base/memory.h"

template <class From, class To>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    copy_scaled(From from, To to, parameter_range range, float scale) {
  await_previous_kernel();
  if (item_index() * VEC >= range.count) return;
  const size_t at = range.first + item_index() * VEC;
  Vec8 v = from.load(at);
#pragma unroll
  for (int i = 0; i < VEC; i++) v[i] *= scale;
  to.store(at, v);
}

template <class From, class To>
static dt_status copy_range(Plan &plan, From from, To to, parameter_range range, float scale = 1.f) {
  return launch(plan.main.without_overlap(), grid_over(range.count / VEC), copy_scaled<From, To>, from, to,
                range, scale);
}

/* Calls use(storage, range) for all that this rank holds of a part. The storage's type depends on the part.
 */
template <class Use>
static dt_status for_storage(Plan &plan, state_part part, Use use) {
  const parameter_range all = {0, plan.layout.floats};
  if (part == PART_WEIGHTS) return use(plan.weights, all);
  if (part == PART_BLOCK_DELTA) return use(Array{plan.block_delta, DT_F32}, all);
  for (const bucket *b = plan.schedule.buckets; b < plan.schedule.buckets + plan.schedule.bucket_count; b++)
    DT_TRY(use((part == PART_MOMENT ? plan.moment : plan.second_moment).of(*b), b->own));
  return DT_OK;
}

using HostFloats = std::unique_ptr<float, decltype(&free)>;

static HostFloats host_parameters(const Plan &plan) {
  return {static_cast<float *>(memory_zeroed(plan.layout.floats, sizeof(float))), free};
}

dt_status cuda_state_import(Plan *plan, state_part part, const float *values) {
  const HostFloats placed = host_parameters(*plan);
  if (!placed) return DT_FAILED;
  placement_pack(&plan->spec, plan->layout.places, values, placed.get());
  CUDA_TRY(cudaMemcpyAsync(plan->gradients, placed.get(), plan->layout.floats * sizeof(float),
                           cudaMemcpyHostToDevice, plan->main.handle));
  DT_TRY(for_storage(*plan, part, [&](auto storage, parameter_range range) {
    return copy_range(*plan, Array{plan->gradients, DT_F32}, storage, range);
  }));
  CUDA_TRY(cudaStreamSynchronize(plan->main.handle));
  return DT_OK;
}

/* Only a shard's owner has its moments, and in bf16 the low halves of its weights. */
dt_status cuda_snapshot(Plan *plan, snapshot_slot slot) {
  for (state_part part : {PART_WEIGHTS, PART_MOMENT, PART_SECOND_MOMENT, PART_BLOCK_DELTA}) {
    if (!snapshot_has_part(&plan->spec, slot, part)) continue;
    float *copy = plan->spec.snapshots ? plan->snapshots[slot].parts[part] : plan->gradients;
    DT_TRY(for_storage(*plan, part, [&](auto storage, parameter_range range) {
      return copy_range(*plan, storage, Array{copy, DT_F32}, range);
    }));
    if (!schedule_is_sharded(&plan->schedule) || (part == PART_WEIGHTS && !plan->weights.remainder)) continue;
    for (const bucket *b = plan->schedule.buckets; b < plan->schedule.buckets + plan->schedule.bucket_count;
         b++)
      DT_TRY(run_collective(*plan, COLLECTIVE_ALLGATHER, copy + b->all.first, b->all.count));
  }
  CUDA_TRY(cudaEventRecord(plan->snapshots[slot].taken, plan->main.handle));
  return DT_OK;
}

dt_status cuda_snapshot_export(Plan *plan, snapshot_slot slot, state_part part, float *values) {
  const HostFloats placed = host_parameters(*plan);
  if (!placed) return DT_FAILED;
  DT_TRY(device_enter(plan->device));
  CUDA_TRY(cudaEventSynchronize(plan->snapshots[slot].taken));
  DT_TRY(device_copy(plan->device, placed.get(), plan->snapshots[slot].parts[part],
                     plan->layout.floats * sizeof(float), reinterpret_cast<backend_stream *>(plan->exports)));
  placement_unpack(&plan->spec, plan->layout.places, placed.get(), values);
  return DT_OK;
}

/* ---- Block momentum (BMUF; see plan.h). A block here is a run of steps between two averages. ---- */

static __global__ void __launch_bounds__(BLOCK_THREADS)
    look_ahead(Weights weights, Array delta, Array start, size_t count, float momentum) {
  await_previous_kernel();
  const size_t at = item_index() * VEC;
  if (at >= count) return;
  Vec8 w = weights.load(at);
  const Vec8 d = delta.load(at);
#pragma unroll
  for (int i = 0; i < VEC; i++) w[i] = fmaf(momentum, d[i], w[i]);
  weights.store(at, w);
  start.store(at, w);
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    follow_average(Weights weights, Array delta, Array start, size_t count, float momentum) {
  await_previous_kernel();
  const size_t at = item_index() * VEC;
  if (at >= count) return;
  const Vec8 w = weights.load(at), from = start.load(at);
  Vec8 d = delta.load(at);
#pragma unroll
  for (int i = 0; i < VEC; i++) d[i] = fmaf(momentum, d[i], w[i] - from[i]);
  delta.store(at, d);
}

static dt_status over_trained(Plan &plan, decltype(&look_ahead) kernel, float momentum) {
  return launch(plan.main, grid_over(plan.schedule.trained / VEC), kernel, plan.weights,
                {plan.block_delta, DT_F32}, {plan.block_start, DT_F32}, plan.schedule.trained, momentum);
}

dt_status cuda_block_begin(Plan *plan, float momentum) { return over_trained(*plan, look_ahead, momentum); }

/* Block momentum has a single bucket, of all that is trained. The running statistics follow it. */
dt_status cuda_block_end(Plan *plan, float momentum) {
  const Array sum = {plan->gradients, DT_F32};
  for (state_part part : {PART_WEIGHTS, PART_MOMENT, PART_SECOND_MOMENT}) {
    if (!plan->spec.ranks || !plan_has_part(&plan->spec, part)) continue;
    const parameter_range changed = {0,
                                     part == PART_WEIGHTS ? plan->layout.changing : plan->schedule.trained};
    DT_TRY(for_storage(*plan, part, [&](auto storage, parameter_range) {
      DT_TRY(copy_range(*plan, storage, sum, changed));
      DT_TRY(run_collective(*plan, COLLECTIVE_ALLREDUCE, sum.data, changed.count));
      return copy_range(*plan, sum, storage, changed, 1.f / float(plan->spec.ranks->size));
    }));
  }
  return over_trained(*plan, follow_average, momentum);
}
