/* A training step, from the gather to the update. Everything here only queues work, so the same code is
 * captured into a graph or, with an exchange that a graph cannot hold, run as it stands. */
#include "kernels/cuda/plan.cuh"

#include <algorithm>
#include <nvtx3/nvToolsExt.h>
#include <utility>

/* ---- The sinks ---- */

Activate Work::forward_sink(int stage) const {
  const ::stage &s = plan.stages[stage];
  return {pass.values[stage], stage_has_weights(&s) ? plan.weights : Weights{}, plan.places[stage].biases,
          s.activation, dropout_for(s.dropout, plan.spec.seed, step)};
}

Backpropagate Work::backward_sink(int stage) const {
  const ::stage &below = plan.stages[stage - 1];
  return {pass.errors[stage - 1], pass.values[stage - 1], below.activation,
          dropout_for(below.dropout, plan.spec.seed, step)};
}

GradientSink Work::gradient_sink(int stage) const {
  return {plan.exchanged,
          plan.weights,
          plan.moment,
          plan.second_moment,
          plan.places[stage].biases,
          plan.spec.optimizer.weight_decay,
          step,
          fault};
}

/* ---- Ordering and timing ---- */

dt_status stream_after(Plan &plan, cudaStream_t stream, cudaStream_t before) {
  CUDA_TRY(cudaEventRecord(plan.handover, before));
  CUDA_TRY(cudaStreamWaitEvent(stream, plan.handover));
  return DT_OK;
}

namespace {
/* Names a phase for profilers while it is in scope. */
struct Phase {
  explicit Phase(const char *name) { nvtxRangePushA(name); }
  ~Phase() { nvtxRangePop(); }
};
} // namespace

static __global__ void write_time(unsigned long long *stamp) {
  await_previous_kernel();
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*stamp));
}

static Work on_lane(const Work &work, const Lane &lane) {
  Work moved = work;
  moved.lane = lane;
  return moved;
}

/* ---- The phases ---- */

dt_status enqueue_forward(const Work &work, int stage_count) {
  Phase phase("forward");
  for (int i = 0; i < stage_count; i++) DT_TRY(work.plan.layers[i]->forward(work));
  return DT_OK;
}

dt_status Layer::turn(const Work &work) {
  DT_TRY(forward(work));
  DT_TRY(loss_backward(work.lane, work.plan.loss, work.pass.values.back(), work.targets, work.step,
                       work.pass.errors.back(), work.row_losses));
  return work.plan.spec.stage_count - 1 > work.plan.first_weighted ? backward(work) : DT_OK;
}

/* Passes a stage's errors down, unless its turn has done so or no weights lie below. */
static dt_status pass_back(const Work &work, int stage) {
  const Plan &plan = work.plan;
  return stage > plan.first_weighted && stage < plan.spec.stage_count - 1 ? plan.layers[stage]->backward(work)
                                                                          : DT_OK;
}

/* Applies the stored gradients of stages lowest .. highest. */
static dt_status update_stages(const Work &work, int lowest, int highest, const float *factor) {
  Phase phase("update");
  const Plan &plan = work.plan;
  for (int i = highest; i >= lowest; i--) {
    if (!stage_has_weights(&plan.stages[i])) continue;
    GradientSink sink = work.gradient_sink(i);
    sink.deferred = {};
    DT_TRY(update_range(work.lane, plan.exchanged, plan.places[i].weights, plan.end_of(i), factor, sink));
  }
  return DT_OK;
}

static dt_status update_clipped(const Work &work) {
  const Plan &plan = work.plan;
  float *factor = plan.spec.optimizer.clip > 0.f ? plan.clip_scratch : nullptr;
  if (factor)
    DT_TRY(clip_factor(work.lane, plan.exchanged, plan.parameters, plan.spec.optimizer.clip, factor + 1,
                       factor));
  return update_stages(work, plan.first_weighted, plan.spec.stage_count - 1, factor);
}

/* Errors go down the main lane. A gradient is needed by nothing below it, so it runs beside them: it is bound
 * by memory, and they by latency or arithmetic. The lowest has nothing left to hide behind.
 *
 * The side lane ends last, on a part of the GPU. It is left running, and the next gather takes the rest. */
static dt_status backward_alone(const Work &work) {
  Phase phase("backward");
  Plan &plan = work.plan;
  for (int i = plan.spec.stage_count - 1; i > plan.first_weighted; i--) {
    DT_TRY(pass_back(work, i));
    if (!stage_has_weights(&plan.stages[i])) continue;

    DT_TRY(stream_after(plan, plan.side.stream, work.lane.stream));
    DT_TRY(plan.layers[i]->gradient(on_lane(work, plan.side)));
    plan.side_is_busy = true;
  }
  return plan.layers[plan.first_weighted]->gradient(work);
}

/* Before anything but a gather follows backward_alone. */
static dt_status await_side_lane(Plan &plan, const Lane &lane) {
  return std::exchange(plan.side_is_busy, false) ? stream_after(plan, lane.stream, plan.side.stream) : DT_OK;
}

/* Each bucket leaves on its own stream as soon as backward has passed it. */
static dt_status backward_exchanging(const Work &work, Stamps *stamps) {
  Phase phase("backward");
  Plan &plan = work.plan;
  for (size_t b = 0; b < plan.buckets.size(); b++) {
    const Bucket &bucket = plan.buckets[b];
    for (int i = bucket.highest; i >= bucket.lowest && !plan.whole_step; i--) {
      DT_TRY(pass_back(work, i));
      DT_TRY(plan.layers[i]->gradient(work));
    }
    DT_TRY(stream_after(plan, bucket.stream, work.lane.stream));
    if (b == 0)
      DT_TRY(launch({plan.device, bucket.stream, nullptr, false}, {1, 1}, write_time, &stamps->first_bucket));
    /* Every rank must run its collectives in the same order. */
    if (b > 0 && plan.exchange.capturable)
      DT_TRY(stream_after(plan, bucket.stream, plan.buckets[b - 1].stream));

    const size_t first = plan.places[bucket.lowest].weights;
    DT_TRY(plan.exchange.start(plan.exchange.context, plan.exchanged.address(first),
                               plan.end_of(bucket.highest) - first, plan.exchanged.type,
                               reinterpret_cast<backend_stream *>(bucket.stream)));
  }
  return launch(work.lane, {1, 1}, write_time, &stamps->backward_end);
}

static dt_status finish_exchange(const Work &work) {
  Phase phase("exchange");
  Plan &plan = work.plan;
  for (const Bucket &bucket : plan.buckets) {
    DT_TRY(plan.exchange.finish(plan.exchange.context));
    if (plan.spec.update == UPDATE_BY_BUCKET)
      DT_TRY(update_stages(on_lane(work, {plan.device, bucket.stream, nullptr, false}), bucket.lowest,
                           bucket.highest, nullptr));
    DT_TRY(stream_after(plan, work.lane.stream, bucket.stream));
  }
  return DT_OK;
}

static dt_status enqueue_step(const Work &work, Stamps *stamps) {
  Plan &plan = work.plan;
  const bool exchanges = !plan.buckets.empty();
  /* After the exchange no kernel starts early: it would hold a multiprocessor while it waits. */
  const Work after_exchange = on_lane(work, {plan.device, work.lane.stream, work.lane.workspace, !exchanges});

  DT_TRY(await_side_lane(plan, work.lane));
  if (exchanges) DT_TRY(launch(work.lane, {1, 1}, write_time, &stamps->start));
  if (plan.whole_step) {
    DT_TRY(plan.whole_step->gradients(work));
  } else {
    DT_TRY(enqueue_forward(work, plan.spec.stage_count - 1));
    DT_TRY(plan.layers.back()->turn(work));
  }
  if (exchanges) {
    DT_TRY(backward_exchanging(work, stamps));
    DT_TRY(finish_exchange(work));
  } else if (!plan.whole_step) {
    DT_TRY(backward_alone(work));
  }
  if (plan.spec.update == UPDATE_DEFERRED || (plan.spec.update == UPDATE_BY_BUCKET && !exchanges)) {
    DT_TRY(await_side_lane(plan, work.lane));
    DT_TRY(update_clipped(after_exchange));
  }
  return exchanges ? launch(after_exchange.lane, {1, 1}, write_time, &stamps->end) : DT_OK;
}

dt_status enqueue_steps(Plan &plan, const Lane &lane, int count) {
  const Pass &pass = plan.training;
  for (int k = 0; k < count; k++) {
    const step_args *step = &plan.orders->steps[k];
    const int first_row = k % pass.steps_gathered * pass.rows;
    if (first_row == 0) {
      Phase phase("gather");
      DT_TRY(gather(lane, plan.gather_tables, plan.orders, k, std::min(pass.steps_gathered, count - k),
                    dropout_for(plan.spec.gather.dropout, plan.spec.seed, step), pass.input, pass.targets,
                    pass.labels));
    }
    const Work work = {plan,
                       pass,
                       lane,
                       pass.input.slice(first_row, pass.rows),
                       pass.targets.slice(first_row, pass.rows),
                       step,
                       pass.row_losses + size_t(k) * pass.rows,
                       &plan.record->faults[k]};
    DT_TRY(enqueue_step(work, &plan.stamps[k]));
  }
  return await_side_lane(plan, lane);
}
