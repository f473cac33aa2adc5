/* A training step, a launch of them, and evaluation. */
#include "base/clock.h"
#include "kernels/cpu/plan.h"

#include <string.h>

/* Returns the loss, summed over the rows. */
static double forward(const pass *p) {
  cpu_gather(p);
  for (const node *n = p->plan->nodes; n <= plan_last_node(p->plan); n++) {
    switch (n->stage.kind) {
    case STAGE_DENSE: cpu_dense_forward(p, n); break;
    case STAGE_CONV: cpu_conv_forward(p, n); break;
    default: cpu_pool_forward(p, n); break;
    }
  }
  return cpu_loss(p);
}

/* A rank with no rows goes the same way, and so adds zeros to the same buckets. */
static dt_status backward(const pass *p) {
  for (const node *n = plan_last_node(p->plan); n; n = n->before) {
    switch (n->stage.kind) {
    case STAGE_DENSE: DT_TRY(cpu_dense_backward(p, n)); break;
    case STAGE_CONV: DT_TRY(cpu_conv_backward(p, n)); break;
    default: cpu_pool_backward(p, n); break;
    }
  }
  return DT_OK;
}

static bool take_fault(backend_plan *plan) {
  bool fault = false;
  for (int i = 0; i < plan->threads; i++) {
    fault |= plan->workspaces[i].fault;
    plan->workspaces[i].fault = false;
  }
  return fault;
}

static dt_status run_step(const pass *p, launch_record *record, int index) {
  backend_plan *plan = p->plan;
  double start = clock_seconds();
  record->loss[index] = (float)forward(p);
  cpu_gradient_begin(plan);
  DT_TRY(backward(p));
  double backward_end = clock_seconds();
  DT_TRY(cpu_gradient_end(p));
  record->faults[index] = take_fault(plan) ? 1.0f : 0.0f;

  if (plan_sums_gradients(plan)) {
    record->compute_seconds += (float)(backward_end - start);
    record->exposed_seconds += (float)(clock_seconds() - backward_end);
    record->overlap_seconds += (float)(backward_end - plan->queue.first_start);
  }
  return DT_OK;
}

dt_status cpu_launch(backend_plan *plan, const slab *data, const step_args *steps, int count,
                     const float votes[LAUNCH_VOTES]) {
  if (count > LAUNCH_MAX_STEPS || plan->launched - plan->collected == LAUNCH_MAX_PENDING)
    return DT_FAIL(DT_FAILED, "a launch of %d steps does not fit the plan's queue", count);
  launch_record *record = &plan->records[plan->launched % LAUNCH_MAX_PENDING];
  *record = (launch_record){0};
  memcpy(record->votes, votes, sizeof record->votes);
  for (int i = 0; i < count; i++) {
    const step_args *step = &steps[i];
    pass p = {plan, data, step->rows > 0 ? data->rows + step->first_row : NULL, (size_t)step->rows, step};
    DT_TRY(run_step(&p, record, i));
  }
  DT_TRY(cpu_sum_over_ranks(plan, record, sizeof *record / sizeof(float)));
  plan->launched++;
  return DT_OK;
}

dt_status cpu_collect(backend_plan *plan, launch_record *record) {
  if (plan->collected == plan->launched) return DT_FAIL(DT_FAILED, "there is no launch to collect");
  *record = plan->records[plan->collected++ % LAUNCH_MAX_PENDING];
  return DT_OK;
}

static int32_t guess_class(const float *outputs, size_t count) {
  if (count == 1) return outputs[0] > 0.5f;
  size_t best = 0;
  for (size_t i = 1; i < count; i++)
    if (outputs[i] > outputs[best]) best = i;
  return (int32_t)best;
}

/* Adds a block's rows to the result, in which they start at row `first`. */
static void report_block(const pass *p, size_t first, evaluation *result) {
  const node *last = plan_last_node(p->plan);
  const int32_t *labels = p->data->target_type == DT_I32 ? p->data->targets : NULL;
  if (result->outputs)
    memcpy(result->outputs + first * last->units, last->output, p->rows * last->units * sizeof(float));
  for (size_t row = 0; row < p->rows && (labels || result->guesses); row++) {
    int32_t guess = guess_class(last->output + row * last->units, last->units);
    if (labels) result->wrong += guess != labels[p->descriptors[row].target];
    if (result->guesses) result->guesses[first + row] = guess;
  }
}

dt_status cpu_evaluate(backend_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                       evaluation *result) {
  if (plan->spec.eval_rows == 0) return DT_FAIL(DT_FAILED, "the plan was not made for evaluation");
  result->loss = 0;
  result->wrong = 0;
  span all = {0, (size_t)rows};
  SPAN_EACH(block, all, (size_t)plan->spec.eval_rows) {
    pass p = {plan, data, data->rows + first_row + block.first, block.count, NULL};
    result->loss += forward(&p);
    report_block(&p, block.first, result);
  }
  return DT_OK;
}
