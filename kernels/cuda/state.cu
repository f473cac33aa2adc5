/* A run's state as plain floats: import, snapshots and export, and block momentum, which averages it.
 * Between steps `plan.gradients` is not in use, and serves as scratch here; its padding stays zero. */
#include "kernels/cuda/plan.cuh"

#include "base/memory.h"

static Grid over_parameters(const Plan &plan) { return grid_over(plan.parameters / OCTET); }

template <class From, class To>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    copy_scaled(From from, To to, size_t count, float scale) {
  await_previous_kernel();
  const size_t at = item_index() * OCTET;
  if (at >= count) return;
  Octet v = from.load(at);
#pragma unroll
  for (int i = 0; i < OCTET; i++) v[i] *= scale;
  to.store(at, v);
}

template <class From, class To>
static dt_status copy_part(Plan &plan, From from, To to, float scale = 1.f) {
  return launch(plan.main, over_parameters(plan), copy_scaled<From, To>, from, to, plan.parameters, scale);
}

/* Calls `use` with the part's storage, whose type depends on the part. */
template <class Use>
static dt_status with_part(Plan &plan, state_part part, Use use) {
  switch (part) {
  case PART_WEIGHTS: return use(plan.weights);
  case PART_MOMENT: return use(plan.moment);
  case PART_SECOND_MOMENT: return use(plan.second_moment);
  default: return use(Array{plan.block_delta, DT_F32});
  }
}

using HostFloats = std::unique_ptr<float, decltype(&free)>;

static HostFloats host_parameters(const Plan &plan) {
  return {static_cast<float *>(memory_zeroed(plan.parameters, sizeof(float))), free};
}

dt_status state_import(Plan *plan, state_part part, const float *values) {
  const HostFloats placed = host_parameters(*plan);
  if (!placed) return DT_FAILED;
  placement_pack(plan->spec.stages, plan->places.data(), plan->spec.stage_count, values, placed.get());
  CUDA_TRY(cudaMemcpyAsync(plan->gradients, placed.get(), plan->parameters * sizeof(float),
                           cudaMemcpyHostToDevice, plan->main.stream));
  DT_TRY(with_part(*plan, part, [&](auto storage) {
    return copy_part(*plan, Array{plan->gradients, DT_F32}, storage);
  }));
  CUDA_TRY(cudaStreamSynchronize(plan->main.stream));
  return DT_OK;
}

dt_status state_snapshot(Plan *plan, snapshot_slot slot) {
  for (int part = 0; part < PART_COUNT; part++)
    if (float *copy = plan->snapshots[slot].parts[part])
      DT_TRY(with_part(*plan, state_part(part), [&](auto storage) {
        return copy_part(*plan, storage, Array{copy, DT_F32});
      }));
  CUDA_TRY(cudaEventRecord(plan->snapshots[slot].taken, plan->main.stream));
  return DT_OK;
}

dt_status state_export(Plan *plan, snapshot_slot slot, state_part part, float *values) {
  const HostFloats placed = host_parameters(*plan);
  if (!placed) return DT_FAILED;
  DT_TRY(device_enter(plan->device));
  CUDA_TRY(cudaEventSynchronize(plan->snapshots[slot].taken));
  DT_TRY(device_copy(plan->device, placed.get(), plan->snapshots[slot].parts[part],
                     plan->parameters * sizeof(float), reinterpret_cast<backend_stream *>(plan->exports)));
  placement_unpack(plan->spec.stages, plan->places.data(), plan->spec.stage_count, placed.get(), values);
  return DT_OK;
}

/* ---- Block momentum ---- */

static __global__ void __launch_bounds__(BLOCK_THREADS)
    look_ahead(Weights weights, Array delta, Array start, size_t count, float momentum) {
  await_previous_kernel();
  const size_t at = item_index() * OCTET;
  if (at >= count) return;
  Octet w = weights.load(at);
  const Octet d = delta.load(at);
#pragma unroll
  for (int i = 0; i < OCTET; i++) w[i] = fmaf(momentum, d[i], w[i]);
  weights.store(at, w);
  start.store(at, w);
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    follow_block(Weights weights, Array delta, Array start, size_t count, float momentum) {
  await_previous_kernel();
  const size_t at = item_index() * OCTET;
  if (at >= count) return;
  const Octet w = weights.load(at), from = start.load(at);
  Octet d = delta.load(at);
#pragma unroll
  for (int i = 0; i < OCTET; i++) d[i] = fmaf(momentum, d[i], w[i] - from[i]);
  delta.store(at, d);
}

dt_status block_begin(Plan *plan, float momentum) {
  return launch(plan->main, over_parameters(*plan), look_ahead, plan->weights, {plan->block_delta, DT_F32},
                {plan->block_start, DT_F32}, plan->parameters, momentum);
}

dt_status block_end(Plan *plan, float momentum) {
  const Array sum = {plan->gradients, DT_F32};
  for (state_part part : {PART_WEIGHTS, PART_MOMENT, PART_SECOND_MOMENT}) {
    if (!plan->spec.exchange || !plan_has_part(&plan->spec, part)) continue;
    DT_TRY(with_part(*plan, part, [&](auto storage) {
      DT_TRY(copy_part(*plan, storage, sum));
      DT_TRY(sum_over_ranks(*plan, sum.data, plan->parameters));
      return copy_part(*plan, sum, storage, 1.f / float(plan->exchange.ranks));
    }));
  }
  return launch(plan->main, over_parameters(*plan), follow_block, plan->weights, {plan->block_delta, DT_F32},
                {plan->block_start, DT_F32}, plan->parameters, momentum);
}
