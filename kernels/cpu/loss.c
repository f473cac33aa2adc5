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

/* Replaces z by the outputs y, and the targets by their terms of the loss. `scratch` holds two rows. */
static double row_loss(const pass *p, size_t index, float *scratch) {
  const cpu_plan *plan = p->plan;
  const node *top = plan_last_node(plan);
  size_t count = top->units;
  float *z = top->output + index * count, *targets = plan->targets + index * count;
  float *y = memcpy(scratch, z, count * sizeof *z), *slopes = scratch + count;
  activation last = plan->layout->last_activation;
  cpu_activate(last, y, count);
  for (size_t i = 0; i < count; i++) slopes[i] = 1;
  cpu_activation_slope(last, activation_keeps_input(last) ? z : y, 1, slopes, count);

  const float *weights = p->step && plan->spec.loss == LOSS_BCE ? plan->spec.class_weights : NULL;
  loss_row row = {.share = 1 / (float)count,
                  .exponent = plan->spec.loss_exponent,
                  .weight_of_0 = weights ? weights[0] : 1,
                  .weight_of_1 = weights ? weights[1] : 1};
  if (plan->spec.loss == LOSS_XENT) add_softmax(y, targets, count, &row);
  double sum = 0;
  for (size_t i = 0; i < count; i++) {
    loss_term term =
        loss_of_output(plan->spec.loss, row, (loss_output){z[i], y[i], slopes[i], targets[i], 0, 0});
    sum += term.loss;
    targets[i] = term.loss;
    z[i] = y[i];
    if (p->step) top->dy[index * count + i] = term.dz * p->step->row_weight;
  }
  return sum;
}

static void loss_task(const void *job, task self) {
  const pass *p = job;
  cpu_plan *plan = p->plan;
  const node *last = plan_last_node(plan);
  span rows = pass_share(p, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    if (p->data->targets)
      plan->row_losses[row] = row_loss(p, row, plan->workspaces[self.index].scratch);
    else
      cpu_activate(plan->layout->last_activation, last->output + row * last->units, last->units);
  }
}

double cpu_loss(const pass *p) {
  pass_run(p, plan_last_node(p->plan)->units * 4 * VALUE_OPERATIONS, loss_task, p);
  double sum = 0;
  for (size_t row = 0; row < p->rows && p->data->targets; row++) sum += p->plan->row_losses[row];
  return sum;
}

/* ---- What takes a sum over the whole bunch ---- */

static dt_status find_reciprocal_mean_weight(const pass *p, float *reciprocal) {
  const int32_t *labels = p->data->target_type == DT_I32 ? p->data->targets : NULL;
  double weight = 0;
  for (size_t row = 0; row < p->rows; row++)
    weight += labels ? p->plan->spec.class_weights[labels[p->descriptors[row].target]] : 1;
  float sums[] = {(float)weight, (float)p->rows};
  DT_TRY(cpu_sum_over_bunch(p->plan, sums, 2));
  *reciprocal = loss_reciprocal_mean(sums[0], sums[1]);
  return DT_OK;
}

dt_status cpu_weigh_targets(const pass *p) {
  const plan_spec *spec = &p->plan->spec;
  int classes = (int)plan_last_node(p->plan)->units;
  float reciprocal = 1, *target = p->plan->targets;
  if (spec->class_weights) DT_TRY(find_reciprocal_mean_weight(p, &reciprocal));
  for (size_t row = 0; row < p->rows; row++)
    for (int j = 0; j < classes; j++, target++)
      *target = (spec->class_weights ? spec->class_weights[j] * reciprocal : 1) *
                loss_smooth_target(*target, spec->label_smoothing, classes);
  return DT_OK;
}

dt_status cpu_scale_by_likelihood(const pass *p) {
  const cpu_plan *plan = p->plan;
  const node *last = plan_last_node(plan);
  size_t count = last->units;
  float *sums = memset(plan->workspaces[0].scratch, 0, count * sizeof *sums);
  for (size_t row = 0; row < p->rows; row++) cpu_add(sums, plan->targets + row * count, count);
  sums[count] = (float)p->rows;
  DT_TRY(cpu_sum_over_bunch(plan, sums, count + 1));
  for (size_t j = 0; j < count; j++)
    sums[j] = loss_likelihood_factor(plan->spec.loss_exponent, sums[j], sums[count]);
  for (size_t row = 0; row < p->rows; row++)
    for (size_t j = 0; j < count; j++) last->dy[row * count + j] *= sums[j];
  return DT_OK;
}
