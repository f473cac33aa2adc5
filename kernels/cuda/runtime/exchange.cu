/* Overlaps communication with backward: collectives run on streams of their own. A bucket that has arrived is
 * applied on a side stream, and the last one on the main stream. */
#include "kernels/cuda/runtime/exchange.cuh"

#include "kernels/cuda/epilogue/clip.cuh"

#include <algorithm>
#include <utility>

/* ---- Memory and streams ---- */

static void list_low_halves(Plan &plan) {
  std::vector<uint32_t> vecs;
  for (int i = 0; i < plan.spec.stage_count; i++)
    for (int k = 0, p = plan.stages[i].first_parameter; k < plan.stages[i].parameter_count; k++, p++) {
      if (!parameter_is_read_whole(&plan.schedule, &plan.spec.parameters[p])) continue;
      const parameter_range own = plan.schedule.buckets[plan.schedule.bucket_of[i]].own;
      const placement &place = plan.layout.places[p];
      for (size_t at = place.offset; at < place.offset + place.size; at += VEC)
        vecs.push_back(uint32_t(at / VEC) << 1 | (at >= own.first && at < own.first + own.count));
    }
  plan.low_halves = {plan.upload(vecs), plan.allocate<float>(vecs.size() * VEC), vecs.size()};
}

static int ranks_with_norms(const Plan &plan) {
  return schedule_is_sharded(&plan.schedule) ? plan.spec.ranks->size : 1;
}

static SpanTable list_stored(Plan &plan, const bucket &b) {
  std::vector<ParameterSpan> spans;
  for (int i = b.lowest; i <= b.highest; i++) {
    if (!plan.trains(i) || plan.fuses_update(i)) continue;
    const WeightLayout &place = plan.places[i];
    const size_t end = std::min(place.end, b.own.first + b.own.count);
    for (size_t first = std::max(place.weights, b.own.first); first < end; first += ParameterSpan::MOST)
      spans.push_back({first, place.biases, std::min(first + ParameterSpan::MOST, end)});
  }
  return {plan.upload(spans), int(spans.size())};
}

/* How many partial norms come before those of a stage that clips by Grams. */
static int norms_before(const Plan &plan, int stage) {
  int count = ranks_with_norms(plan) * plan.schedule.bucket_count * CLIP_BLOCKS;
  for (int i = 0; i < stage; i++) count += plan.clips_by_grams(i) ? clip_gram_norm_count(plan.spec.rows) : 0;
  return count;
}

void exchange_allocate(Plan &plan) {
  const bool halved = plan.exchanges() && plan.spec.wire == DT_BF16;
  plan.deferred = halved ? Array{plan.allocate<__nv_bfloat16>(plan.schedule.trained), DT_BF16}
                         : Array{plan.gradients, DT_F32};
  if (schedule_is_sharded(&plan.schedule) && plan.weights.remainder) list_low_halves(plan);
  for (int b = 0; b < plan.schedule.bucket_count; b++)
    plan.stored.push_back(list_stored(plan, plan.schedule.buckets[b]));
  if (plan.spec.optimizer.clip == 0) return;
  plan.clip_scale = plan.allocate<float>(1);
  plan.clip_norms = plan.allocate<float>(norms_before(plan, plan.spec.stage_count));
  if (norms_before(plan, plan.spec.stage_count) > norms_before(plan, 0)) plan.note("clip-grams");
}

/* NCCL's collectives share one stream, which keeps them in order. MPI's progress thread waits for a stream to
 * drain, so there each has its own. They have high priority, or backward's thread blocks would keep NCCL's
 * waiting. */
dt_status exchange_create_streams(Plan &plan) {
  int least_priority = 0, greatest_priority = 0;
  CUDA_TRY(cudaDeviceGetStreamPriorityRange(&least_priority, &greatest_priority));
  plan.in_flight.resize(plan.schedule.transfer_count);
  for (Plan::InFlight &each : plan.in_flight) {
    if (plan.spec.ranks->capturable) each.stream = plan.in_flight[0].stream;
    if (!each.stream)
      CUDA_TRY(cudaStreamCreateWithPriority(&each.stream, cudaStreamNonBlocking, greatest_priority));
    CUDA_TRY(cudaEventCreateWithFlags(&each.ended, cudaEventDisableTiming));
  }
  return DT_OK;
}

void exchange_destroy_streams(Plan &plan) {
  cudaStream_t previous = nullptr;
  for (const Plan::InFlight &each : plan.in_flight) {
    if (each.stream && std::exchange(previous, each.stream) != each.stream) cudaStreamDestroy(each.stream);
    if (each.ended) cudaEventDestroy(each.ended);
  }
}

/* ---- Order and time ---- */

/* Holds later work on `stream` until the work now on `before` is done. */
static dt_status stream_after(Plan &plan, cudaStream_t stream, cudaStream_t before) {
  CUDA_TRY(cudaEventRecord(plan.handover, before));
  CUDA_TRY(cudaStreamWaitEvent(stream, plan.handover));
  return DT_OK;
}

dt_status fork_for_wgrad(Plan &plan, int stage, Stream &stream) {
  if (!plan.needs_dgrad(stage)) return DT_OK;
  Plan::Side &side = plan.side_of(stage);
  side.is_busy = true;
  DT_TRY(stream_after(plan, side.stream.handle, stream.handle));
  stream = side.stream;
  return DT_OK;
}

static dt_status after_side_streams(Plan &plan, const Stream &stream) {
  for (const Plan::Side &side : plan.sides)
    if (side.is_busy) DT_TRY(stream_after(plan, stream.handle, side.stream.handle));
  return DT_OK;
}

dt_status join_side_streams(Plan &plan, const Stream &main) {
  DT_TRY(after_side_streams(plan, main));
  for (Plan::Side &side : plan.sides) side.is_busy = false;
  return DT_OK;
}

static __global__ void timestamp_kernel(unsigned long long *stamp) {
  await_previous_kernel();
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*stamp));
}

dt_status record_timestamp(const Stream &stream, unsigned long long *stamp) {
  return launch(stream, {1, 1}, timestamp_kernel, stamp);
}

static backend_stream *opaque(cudaStream_t stream) { return reinterpret_cast<backend_stream *>(stream); }

dt_status run_collective(Plan &plan, collective_kind kind, void *floats, size_t count) {
  const collective call = {kind, floats, count, DT_F32};
  return plan.spec.ranks ? collective_run(plan.spec.ranks, &call, opaque(plan.main.handle)) : DT_OK;
}

/* ---- The low halves of weights, as floats, whose sums of one term are exact ---- */

static __global__ void __launch_bounds__(BLOCK_THREADS)
    pack_low_halves(Plan::LowHalves list, const int16_t *remainder) {
  await_previous_kernel();
  if (item_index() >= list.count * VEC) return;
  const uint32_t entry = list.vecs[item_index() / VEC];
  list.sums[item_index()] = entry & 1 ? float(remainder[size_t(entry >> 1) * VEC + item_index() % VEC]) : 0.f;
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    unpack_low_halves(Plan::LowHalves list, int16_t *remainder) {
  await_previous_kernel();
  if (item_index() >= list.count * VEC) return;
  remainder[size_t(list.vecs[item_index() / VEC] >> 1) * VEC + item_index() % VEC] =
      int16_t(list.sums[item_index()]);
}

template <class Kernel>
static dt_status over_low_halves(const Plan &plan, const Stream &stream, Kernel kernel) {
  return launch(stream, grid_over(plan.low_halves.count * VEC), kernel, plan.low_halves,
                reinterpret_cast<int16_t *>(plan.weights.remainder));
}

/* ---- Tasks ---- */

static void *values_of(const Context &context, const exchange_transfer &t) {
  const Plan &plan = context.plan;
  const bucket &b = plan.schedule.buckets[t.bucket];
  switch (t.what) {
  case PAYLOAD_GRADIENT: return plan.deferred.address(b.all.first);
  case PAYLOAD_X: return context.wgrad_operand(b.lowest, context.x(b.lowest)).data;
  case PAYLOAD_DY: return context.wgrad_operand(b.lowest, context.dy(b.lowest)).data;
  case PAYLOAD_WEIGHTS: return plan.weights.operand.address(b.all.first);
  case PAYLOAD_LOW_HALVES: return plan.low_halves.sums;
  }
  __builtin_unreachable();
}

dt_status Exchange::send(int index) {
  const communicator &ranks = *plan.spec.ranks;
  const exchange_transfer &t = plan.schedule.transfers[index];
  Plan::InFlight &flight = plan.in_flight[index];
  const Stream stream = {plan.device, flight.stream, nullptr, false};
  DT_TRY(stream_after(plan, stream.handle, step.stream.handle));
  if (t.what == PAYLOAD_GRADIENT) DT_TRY(after_side_streams(plan, stream));
  transfers_in_flight++;
  if (timestamps && transfer_is_gradient(&t) && !std::exchange(has_sent_gradient, true))
    DT_TRY(record_timestamp(stream, &timestamps->first_bucket));
  if (t.what == PAYLOAD_LOW_HALVES) DT_TRY(over_low_halves(plan, stream, pack_low_halves));

  collective call = t.call;
  call.values = values_of(step, t);
  DT_TRY(ranks.start(ranks.context, &call, opaque(stream.handle), &flight.ticket));
  if (ranks.capturable) CUDA_TRY(cudaEventRecord(flight.ended, stream.handle));
  return DT_OK;
}

dt_status Exchange::await(int index, const Stream &stream) {
  const communicator &ranks = *plan.spec.ranks;
  DT_TRY(ranks.wait(ranks.context, plan.in_flight[index].ticket));
  if (ranks.capturable) CUDA_TRY(cudaStreamWaitEvent(stream.handle, plan.in_flight[index].ended));
  transfers_in_flight--;
  main_has_waited |= stream.handle == step.stream.handle;
  if (plan.schedule.transfers[index].what != PAYLOAD_LOW_HALVES) return DT_OK;
  return over_low_halves(plan, stream.without_overlap(), unpack_low_halves);
}

dt_status find_gram_norms(const Context &context, int stage) {
  const Plan &plan = context.plan;
  return clip_gram_norms(context.stream, context.x(stage), context.dy(stage),
                         stage_has_bias(&plan.stages[stage]), plan.clip_norms + norms_before(plan, stage));
}

dt_status Exchange::clip() {
  DT_TRY(join_side_streams(plan, step.stream));
  const bool is_sharded = schedule_is_sharded(&plan.schedule);
  const int buckets = plan.schedule.bucket_count;
  float *norms = plan.clip_norms + (is_sharded ? plan.spec.ranks->rank * buckets * CLIP_BLOCKS : 0);
  for (int b = 0; b < buckets; b++)
    if (plan.stored[b].count > 0)
      DT_TRY(clip_partial_norms(next().stream, plan.deferred, plan.stored[b], norms + b * CLIP_BLOCKS));
  if (is_sharded) {
    const collective call = {COLLECTIVE_ALLGATHER, plan.clip_norms, size_t(norms_before(plan, 0)), DT_F32};
    DT_TRY(collective_run(plan.spec.ranks, &call, opaque(step.stream.handle)));
    main_has_waited = true;
  }
  return clip_find_scale(next().stream, plan.clip_norms, norms_before(plan, plan.spec.stage_count),
                         plan.spec.optimizer.clip, plan.clip_scale);
}

dt_status Exchange::update(const Context &context, int index) {
  const bucket &b = plan.schedule.buckets[index];
  for (int i = b.highest; i >= b.lowest; i--) {
    if (!plan.clips_by_grams(i)) continue;
    Stream stream = context.stream;
    DT_TRY(fork_for_wgrad(plan, i, stream));
    DT_TRY(plan.layers[i]->wgrad(context.on(stream)));
  }
  if (plan.stored[index].count == 0) return DT_OK;
  UpdateEpilogue epilogue = context.wgrad_epilogue(b.lowest);
  epilogue.deferred = {};
  return update_spans(context.stream, plan.deferred, plan.stored[index], epilogue);
}

Context Exchange::next() {
  const int NCCL_SMS = 16;
  Stream stream = std::exchange(main_has_waited, false) ? step.stream.without_overlap() : step.stream;
  if (transfers_in_flight > 0 && plan.spec.ranks->capturable)
    stream.busy_sms = std::min(NCCL_SMS, plan.device->sm_count / 2);
  return step.on(stream);
}

/* A side stream follows the main one through the transfers that it awaits. */
Context Exchange::context_for(const exchange_task &task) {
  const bool is_last = task.bucket == plan.schedule.bucket_count - 1,
             is_clipped = task.verb == TASK_UPDATE && plan.clip_scale;
  if (task.time < time_of_step_end(&plan.spec) || is_last || is_clipped) return next();
  Plan::Side &side = plan.side_of(plan.schedule.buckets[task.bucket].lowest);
  side.is_busy = true;
  return step.on(side.stream.without_overlap());
}

dt_status Exchange::run(const exchange_task &task) {
  switch (task.verb) {
  case TASK_SEND: return send(task.transfer);
  case TASK_AWAIT: return await(task.transfer, context_for(task).stream);
  case TASK_WGRAD: return plan.layers[plan.schedule.buckets[task.bucket].lowest]->wgrad(context_for(task));
  case TASK_CLIP: return clip();
  case TASK_UPDATE: return update(context_for(task), task.bucket);
  }
  __builtin_unreachable();
}

dt_status Exchange::run_until(int time) {
  while (next_task < plan.schedule.task_count && plan.schedule.tasks[next_task].time <= time) {
    const exchange_task &task = plan.schedule.tasks[next_task++];
    if (!has_weights || !task_shares_weights(&plan.schedule, &task)) DT_TRY(run(task));
  }
  return DT_OK;
}

dt_status Exchange::share_weights() {
  for (int i = 0; i < plan.schedule.task_count; i++)
    if (task_shares_weights(&plan.schedule, &plan.schedule.tasks[i])) DT_TRY(run(plan.schedule.tasks[i]));
  return DT_OK;
}
