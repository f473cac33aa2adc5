/* A training step, from the gather to the update. Everything here only queues work, so the same code is
 * captured into a CUDA graph or, with collectives that a graph cannot hold, run as it stands. */
#include "kernels/cuda/fused/fused.cuh"
#include "kernels/cuda/runtime/exchange.cuh"
#include "kernels/cuda/runtime/runtime.cuh"
#include "kernels/cuda/runtime/sequence.cuh"

#include <algorithm>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else /* some distributions of the toolkit leave it out */
static void nvtxRangePushA(const char *) {}
static void nvtxRangePop() {}
#endif

namespace {
/* Names a phase for profilers while it is in scope. */
struct NvtxRange {
  explicit NvtxRange(const char *name) { nvtxRangePushA(name); }
  ~NvtxRange() { nvtxRangePop(); }
};
} // namespace

/* The inputs and targets of `count` steps from `first`. */
static dt_status gather_steps(const Plan &plan, Stream stream, int first, int count) {
  NvtxRange range("gather");
  const Pass &pass = plan.training;
  const step_args *steps = &plan.args->steps[first];
  DT_TRY(gather(stream, plan.gather_tables, plan.args, first, count,
                dropout_for(plan.spec.gather.dropout, plan.spec.seed, steps), pass.input, pass.input_stride,
                pass.targets, pass.labels));
  if (plan.spec.gather.is_sequence) return sequence_weigh_frames(plan, stream, first, count);
  if (!plan_weighs_targets(&plan.spec)) return DT_OK;
  if (plan.class_weights) {
    DT_TRY(targets_sum_weights(stream, &plan.args->data, steps, count, pass.rows, pass.labels,
                               plan.class_weights, plan.bunch_weights));
    DT_TRY(plan.share_over_bunch(stream, {COLLECTIVE_ALLREDUCE, plan.bunch_weights,
                                          count * sizeof(BunchWeight) / sizeof(float), DT_F32}));
  }
  return targets_weigh(stream, steps, count, pass.targets, plan.spec.label_smoothing, plan.class_weights,
                       plan.bunch_weights);
}

/* Ends with the last stage's dy, or where the head is fused with that stage's dgrad. */
static dt_status forward_and_loss(const Context &context, Exchange &exchange) {
  NvtxRange range("forward");
  const Plan &plan = context.plan;
  const int last = plan.spec.stage_count - 1;
  for (int i = 0; i <= last; i++) {
    DT_TRY(exchange.run_until(time_before_forward(i)));
    if (i == last && plan.fuses_head) return head_forward_and_dgrad(exchange.next());
    DT_TRY(plan.layers[i]->forward(exchange.next()));
  }
  if (plan.spec.gather.is_sequence) return sequence_loss(context);
  const Tensor &z = context.pass.y[last];
  Stream stream = context.stream;
  if (plan.output_sums) {
    DT_TRY(loss_sum_outputs(stream, plan.loss, z, context.targets, context.step, plan.output_sums));
    DT_TRY(plan.share_over_bunch(
        stream, {COLLECTIVE_ALLREDUCE, plan.output_sums, size_t(plan.loss.outputs) + 1, DT_F32}));
  }
  return loss_backward(stream, plan.loss, z, context.targets, context.step, plan.output_sums,
                       context.dy(last), context.row_losses);
}

/* A stage that clips by Grams finds its norm here instead, and Exchange::update runs its wgrad. */
static dt_status wgrad(const Context &context, int stage) {
  Plan &plan = context.plan;
  if (stage_route(&plan.schedule, stage) == ROUTE_FACTORS)
    return DT_OK; /* it waits for the other ranks' rows */
  Stream stream = context.stream;
  DT_TRY(fork_for_wgrad(plan, stage, stream));
  return plan.clips_by_grams(stage) ? find_gram_norms(context.on(stream), stage)
                                    : plan.layers[stage]->wgrad(context.on(stream));
}

/* The upper one leads, while its weights are in L2 from its dgrad. But a small one loses nothing by starting
 * late, and gives way to a much larger one. */
static dt_status overlapped_wgrads(const Context &context, int lower) {
  const Plan &plan = context.plan;
  int first = lower + 1, second = lower;
  if (plan.places[first].size() < plan.places[second].size() / 4) std::swap(first, second);
  Stream beside = context.stream;
  beside.is_independent = true;
  DT_TRY(plan.layers[first]->wgrad(context));
  return plan.layers[second]->wgrad(context.on(beside));
}

static dt_status backward(const Context &context, Exchange &exchange) {
  NvtxRange range("backward");
  const Plan &plan = context.plan;
  const int last = plan.spec.stage_count - 1;
  for (int i = last; i >= 0; i--) {
    if (!plan.layout.links[i].needs_dy) continue;
    if (plan.layout.links[i].readers > 1) DT_TRY(finish(context.stream, context.backward_epilogue(i)));
    if (plan.needs_dgrad(i) && !(i == last && plan.fuses_head))
      DT_TRY(plan.layers[i]->dgrad(exchange.next()));
    if (plan.overlaps_wgrads(i))
      DT_TRY(overlapped_wgrads(context, i));
    else if (plan.trains(i) && !plan.overlaps_wgrads(i - 1)) /* or it waits for the stage below */
      DT_TRY(wgrad(context, i));
    DT_TRY(exchange.run_until(time_after_backward(&plan.spec, i)));
  }
  return DT_OK;
}

static dt_status enqueue_step(const Context &context, Timestamps *timestamps, bool is_first) {
  Plan &plan = context.plan;
  Exchange exchange(context, timestamps, is_first);
  DT_TRY(join_side_streams(plan, context.stream));
  if (timestamps) DT_TRY(record_timestamp(context.stream, &timestamps->start));

  if (plan.whole_step) {
    DT_TRY(exchange.run_until(time_before_forward(plan.spec.stage_count - 1)));
    DT_TRY(plan.whole_step->gradients(exchange.next()));
    DT_TRY(exchange.run_until(time_after_backward(&plan.spec, 0)));
  } else {
    DT_TRY(forward_and_loss(context, exchange));
    DT_TRY(backward(context, exchange));
  }
  if (timestamps) DT_TRY(record_timestamp(context.stream, &timestamps->backward_end));

  NvtxRange range("update");
  DT_TRY(exchange.run_until(time_of_step_end(&plan.spec)));
  if (!plan.exchanges()) return DT_OK;
  DT_TRY(join_side_streams(plan, context.stream));
  return timestamps ? record_timestamp(context.stream.without_overlap(), &timestamps->end) : DT_OK;
}

dt_status enqueue_steps(Plan &plan, const Stream &stream, int count) {
  const Pass &pass = plan.training;
  for (int k = 0; k < count; k++) {
    const step_args *step = &plan.args->steps[k];
    const int gathered = k % pass.steps_gathered;
    if (gathered == 0) DT_TRY(gather_steps(plan, stream, k, std::min(pass.steps_gathered, count - k)));
    const Context context = {plan,
                             pass,
                             stream,
                             pass.input.slice(gathered * pass.input_stride, pass.rows),
                             pass.targets.slice(gathered * pass.rows, pass.rows),
                             step,
                             pass.row_losses + size_t(k) * pass.frames,
                             &plan.record->faults[k]};
    /* Timestamps cost a step several microseconds, so the last stands for them all. */
    DT_TRY(enqueue_step(context, plan.exchanges() && k == count - 1 ? plan.timestamps : nullptr, k == 0));
    if (k == count - 1) DT_TRY(Exchange(context, nullptr, false).share_weights());
  }
  return join_side_streams(plan, stream);
}
