/* The last activation, the loss, and the gradient that starts backward. */
#include "kernels/cpu/executor.h"

static void add_softmax(const float *y, const float *targets, size_t count, loss_row *row) {
  double exponentials = 0, mass = 0;
  row->largest = y[0];
  for (size_t i = 1; i < count; i++) row->largest = y[i] > row->largest ? y[i] : row->largest;
  for (size_t i = 0; i < count; i++) exponentials += expf(y[i] - row->largest), mass += targets[i];
  row->log_sum = (float)log(exponentials);
  row->target_sum = (float)mass;
}

/* Replaces z by the outputs y, and the targets by dz. `scratch` holds two rows. */
static double row_loss(const cpu_plan *plan, float *z, float *targets, size_t count, float *scratch) {
  float *y = memcpy(scratch, z, count * sizeof *z), *slopes = scratch + count;
  activation last = plan->layout->last_activation;
  cpu_activate(last, y, count);
  for (size_t i = 0; i < count; i++) slopes[i] = 1;
  cpu_activation_slope(last, activation_keeps_input(last) ? z : y, 1, slopes, count);

  loss_row row = {.share = 1 / (float)count, .exponent = plan->spec.loss_exponent};
  if (plan->spec.loss == LOSS_XENT) add_softmax(y, targets, count, &row);
  double sum = 0;
  for (size_t i = 0; i < count; i++) {
    loss_term term = loss_of_output(plan->spec.loss, row, (loss_output){z[i], y[i], slopes[i], targets[i]});
    sum += term.loss;
    targets[i] = term.dz;
    z[i] = y[i];
  }
  return sum;
}

static void loss_task(const void *job, task self) {
  const pass *p = job;
  cpu_plan *plan = p->plan;
  const node *last = plan_last_node(plan);
  size_t count = last->units;
  span rows = pass_share(p, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    float *y = last->output + row * count, *t = plan->targets + row * count;
    if (!p->data->targets) {
      cpu_activate(plan->layout->last_activation, y, count);
      continue;
    }
    plan->row_losses[row] = row_loss(plan, y, t, count, plan->workspaces[self.index].scratch);
    if (!p->step) continue;
    for (size_t i = 0; i < count; i++) last->dy[row * count + i] = t[i] * p->step->row_weight;
  }
}

double cpu_loss(const pass *p) {
  pass_run(p, plan_last_node(p->plan)->units * 4 * VALUE_OPERATIONS, loss_task, p);
  double sum = 0;
  for (size_t row = 0; row < p->rows && p->data->targets; row++) sum += p->plan->row_losses[row];
  return sum;
}
