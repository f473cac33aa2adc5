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

void cpu_weigh_targets(const pass *p) {
  const plan_spec *spec = &p->plan->spec;
  int classes = (int)plan_outputs(p->plan);
  for (size_t row = 0; row < p->rows; row++) {
    float *target = p->plan->targets + row * plan_last_node(p->plan)->units;
    for (size_t t = 0; t < pass_live_frames(p, row); t++)
      for (int j = 0; j < classes; j++, target++)
        *target = (spec->class_weights ? spec->class_weights[j] : 1) *
                  loss_smooth_target(*target, spec->label_smoothing, classes);
  }
}

/* Replaces z by the outputs y, and the targets by their terms of the loss. `scratch` holds two frames. */
static double frame_loss(const pass *p, size_t index, float *scratch) {
  const cpu_plan *plan = p->plan;
  const node *top = plan_last_node(plan);
  size_t count = plan_outputs(plan);
  float *z = top->output + index * count, *targets = plan->targets + index * plan_target_floats(plan);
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
  float weight = p->step && plan_weighs_frames(&plan->spec) ? plan->frame_weight : 1;
  double sum = 0;
  for (size_t i = 0; i < count; i++) {
    loss_output out = {z[i], y[i], slopes[i], .target = targets[i]};
    if (plan->spec.loss == LOSS_COMPRESSED)
      out.noisy = targets[COMPRESSED_NOISY * count + i], out.cosine = targets[COMPRESSED_COSINE * count + i];
    loss_term term = loss_of_output(plan->spec.loss, row, out);
    sum += term.loss * weight;
    targets[i] = term.loss;
    z[i] = y[i];
    if (p->step) top->dy[index * count + i] = term.dz * weight * p->step->row_weight;
  }
  return sum;
}

static void loss_task(const void *job, task self) {
  const pass *p = job;
  cpu_plan *plan = p->plan;
  const node *last = plan_last_node(plan);
  size_t frames = (size_t)plan_frames(&plan->spec), outputs = plan_outputs(plan);
  span rows = pass_share(p, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    size_t scored = p->data->targets ? pass_live_frames(p, row) : 0;
    span others = {(row * frames + scored) * outputs, (frames - scored) * outputs};
    plan->row_losses[row] = 0;
    for (size_t t = 0; t < scored; t++)
      plan->row_losses[row] += frame_loss(p, row * frames + t, plan->workspaces[self.index].scratch);
    cpu_activate(plan->layout->last_activation, last->output + others.first, others.count);
    if (p->step) memset(last->dy + others.first, 0, others.count * sizeof *last->dy);
  }
}

double cpu_loss(const pass *p) {
  pass_run(p, plan_last_node(p->plan)->units * 4 * VALUE_OPERATIONS, loss_task, p);
  double sum = 0;
  for (size_t row = 0; row < p->rows; row++) sum += p->plan->row_losses[row];
  return sum;
}

/* ---- What takes a sum over the whole bunch ---- */

dt_status cpu_weigh_frames(const pass *p) {
  const plan_spec *spec = &p->plan->spec;
  bool by_class = spec->loss == LOSS_XENT && spec->class_weights && p->data->target_type == DT_I32;
  const int32_t *labels = p->data->targets;
  double weight = 0;
  for (size_t row = 0; row < p->rows; row++)
    for (size_t t = 0; t < pass_live_frames(p, row); t++)
      weight += by_class ? spec->class_weights[labels[(size_t)p->descriptors[row].target + t]] : 1;
  float sums[] = {(float)weight, (float)p->rows};
  DT_TRY(cpu_sum_over_bunch(p->plan, sums, 2));
  p->plan->frame_weight = loss_reciprocal_mean(sums[0], sums[1]);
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
