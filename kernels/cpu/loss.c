/* The losses. Each function returns one row's loss, and replaces its targets t by the loss's gradient. */
#include "kernels/cpu/plan.h"

#include <math.h>

/* `weight` times the squared error, whose gradient is taken as `slope` times the difference. */
static double squared(const float *y, float *t, size_t count, double weight, float slope) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) {
    float difference = y[i] - t[i];
    sum += (double)difference * difference;
    t[i] = slope * difference;
  }
  return weight * sum;
}

static double absolute(const float *y, float *t, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) {
    float difference = y[i] - t[i];
    sum += fabsf(difference);
    /* A difference that is not finite must reach the gradient, where faults are seen. */
    t[i] = isfinite(difference) ? (float)((difference > 0) - (difference < 0)) / (float)count : difference;
  }
  return sum / (double)count;
}

/* From the sigmoid's inputs z, which it turns into outputs; the gradient is at those inputs. */
static double binary_cross_entropy(float *z, float *t, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += fmaxf(z[i], 0) - z[i] * t[i] + log1pf(expf(-fabsf(z[i])));
  cpu_activate(ACTIVATION_SIGMOID, z, count);
  for (size_t i = 0; i < count; i++) t[i] = (z[i] - t[i]) / (float)count;
  return sum / (double)count;
}

static double cross_entropy(const float *y, float *t, size_t count) {
  float largest = y[0];
  for (size_t i = 1; i < count; i++) largest = y[i] > largest ? y[i] : largest;
  double exponentials = 0, mass = 0, sum = 0;
  for (size_t i = 0; i < count; i++) {
    exponentials += expf(y[i] - largest);
    mass += t[i];
    sum += (double)t[i] * (largest - y[i]);
  }
  float scale = (float)(mass / exponentials);
  for (size_t i = 0; i < count; i++) t[i] = scale * expf(y[i] - largest) - t[i];
  return sum + mass * log(exponentials);
}

/* Turns the last operation's results y into outputs, and t into the error at the last activation's input. */
static double row_loss(loss_kind loss, activation last, float *y, float *t, size_t count) {
  if (loss == LOSS_BCE) return binary_cross_entropy(y, t, count);
  cpu_activate(last, y, count);
  if (loss == LOSS_BPTRAIN) return squared(y, t, count, 1, 1);
  double value = loss == LOSS_XENT  ? cross_entropy(y, t, count)
                 : loss == LOSS_MAE ? absolute(y, t, count)
                 : loss == LOSS_SSE ? squared(y, t, count, 0.5, 1)
                                    : squared(y, t, count, 1 / (double)count, 2 / (float)count);
  cpu_activation_slope(last, y, 1, t, count);
  return value;
}

static void loss_task(const void *job, task self) {
  const pass *p = job;
  backend_plan *plan = p->plan;
  const node *last = plan_last_node(plan);
  size_t count = last->units;
  span rows = pass_share(p, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    float *y = last->output + row * count, *t = plan->targets + row * count;
    if (!p->data->targets) {
      cpu_activate(plan->last_activation, y, count);
      continue;
    }
    plan->row_losses[row] = row_loss(plan->spec.loss, plan->last_activation, y, t, count);
    if (!p->step) continue;
    for (size_t i = 0; i < count; i++) last->error[row * count + i] = t[i] * p->step->row_weight;
  }
}

double cpu_loss(const pass *p) {
  pass_run(p, plan_last_node(p->plan)->units * 4 * VALUE_OPERATIONS, loss_task, p);
  double sum = 0;
  for (size_t row = 0; row < p->rows && p->data->targets; row++) sum += p->plan->row_losses[row];
  return sum;
}
