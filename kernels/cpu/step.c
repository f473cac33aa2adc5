/* A training step, a launch of them, and evaluation. */
#include "base/clock.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/packed.h"

#include <string.h>

static bool take_fault(cpu_plan *plan) {
  bool fault = false;
  for (int i = 0; i < plan->threads; i++) {
    fault |= plan->workspaces[i].fault;
    plan->workspaces[i].fault = false;
  }
  return fault;
}

/* A rank with no rows goes the same way, and so adds zeros to the same buckets. */
static dt_status run_step(const pass *p, launch_record *record, int index) {
  cpu_plan *plan = p->plan;
  const plan_spec *spec = &plan->spec;
  double start = clock_seconds();
  plan->next_task = 0;
  plan->first_start = 0;

  cpu_gather(p);
  if (plan_weighs_targets(spec)) cpu_weigh_targets(p);
  if (plan_weighs_frames(spec)) DT_TRY(cpu_weigh_frames(p));
  for (int i = 0; i < spec->stage_count; i++) {
    const node *n = &plan->nodes[i];
    DT_TRY(cpu_exchange_until(p, time_before_forward(i)));
    if (n->operation->before_forward) DT_TRY(n->operation->before_forward(p, n));
    n->operation->forward(p, n);
  }
  record->loss[index] = (float)cpu_loss(p);
  if (spec->loss == LOSS_LIKELIHOOD) DT_TRY(cpu_scale_by_likelihood(p));

  for (int i = spec->stage_count - 1; i >= 0; i--) {
    const node *n = &plan->nodes[i];
    if (!n->links.needs_dy) continue;
    if (n->links.readers > 1) cpu_sum_readers(p, n);
    if (n->operation->before_backward) DT_TRY(n->operation->before_backward(p, n));
    n->operation->backward(p, n);
    DT_TRY(cpu_exchange_until(p, time_after_backward(spec, i)));
  }
  double backward_end = clock_seconds();

  DT_TRY(cpu_exchange_until(p, time_of_step_end(spec)));
  plan->weights_are_whole = false;
  record->faults[index] = take_fault(plan) ? 1.0f : 0.0f;
  if (plan->first_start > 0) {
    record->compute_seconds += (float)(backward_end - start);
    record->exposed_seconds += (float)(clock_seconds() - backward_end);
    record->overlap_seconds += (float)(backward_end - plan->first_start);
  }
  return DT_OK;
}

dt_status cpu_launch(cpu_plan *plan, int slot, const slab *data, const step_args *steps, int count,
                     const float votes[LAUNCH_VOTES]) {
  launch_record *record = &plan->records[slot];
  *record = (launch_record){0};
  memcpy(record->votes, votes, sizeof record->votes);
  plan->weights_are_whole = true;
  for (int i = 0; i < count; i++) {
    const step_args *step = &steps[i];
    pass p = {plan, data, step->rows > 0 ? data->rows + step->first_row : NULL, (size_t)step->rows, step};
    DT_TRY(run_step(&p, record, i));
  }
  if (!plan->weights_are_whole) DT_TRY(cpu_exchange_weights(plan));
  return cpu_collective(plan, COLLECTIVE_ALLREDUCE, record, sizeof *record / sizeof(float));
}

dt_status cpu_collect(cpu_plan *plan, int slot, launch_record *record) {
  *record = plan->records[slot];
  return DT_OK;
}

static int32_t guess_class(const float *outputs, size_t count) {
  if (count == 1) return outputs[0] > 0.5f;
  size_t best = 0;
  for (size_t i = 1; i < count; i++)
    if (outputs[i] > outputs[best]) best = i;
  return (int32_t)best;
}

/* Adds a pass's rows to the result, in which they start at row `first`. */
static void report_pass(const pass *p, size_t first, evaluation *result) {
  const node *last = plan_last_node(p->plan);
  const int32_t *labels = p->data->target_type == DT_I32 ? p->data->targets : NULL;
  if (result->outputs)
    memcpy(result->outputs + first * last->units, last->output, p->rows * last->units * sizeof(float));
  size_t frames = (size_t)plan_frames(&p->plan->spec), outputs = plan_outputs(p->plan);
  for (size_t row = 0; row < p->rows && (labels || result->guesses); row++)
    for (size_t t = 0; t < frames; t++) {
      int32_t guess = guess_class(last->output + (row * frames + t) * outputs, outputs);
      if (labels && t < pass_live_frames(p, row))
        result->wrong += guess != labels[(size_t)p->descriptors[row].target + t];
      if (result->guesses) result->guesses[(first + row) * frames + t] = guess;
    }
}

/* A plan that trains evaluates as any other does, so that validation and `eval` come to the same bits. Its
 * packed weights lie where the gradient will. */
static cpu_plan *evaluating_view(const cpu_plan *plan, cpu_plan *view) {
  *view = *plan;
  cpu_pack_weights(plan, plan->state[PART_WEIGHTS], plan->gradient);
  view->state[PART_WEIGHTS] = plan->gradient;
  view->multiply = packed_kernels()->multiply;
  return view;
}

dt_status cpu_evaluate(cpu_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                       evaluation *result) {
  cpu_plan view;
  if (plan_trains(&plan->spec)) plan = evaluating_view(plan, &view);
  result->loss = 0;
  result->wrong = 0;
  span all = {0, (size_t)rows};
  SPAN_EACH(batch, all, (size_t)plan->spec.eval_rows) {
    pass p = {plan, data, data->rows + first_row + batch.first, batch.count, NULL};
    cpu_gather(&p);
    for (const node *n = plan->nodes; n <= plan_last_node(plan); n++) {
      if (plan->spec.gather.is_sequence && stage_looks_ahead(&n->stage)) cpu_clear_dead_frames(&p, n);
      n->operation->forward(&p, n);
    }
    result->loss += cpu_loss(&p);
    report_pass(&p, batch.first, result);
  }
  return DT_OK;
}
