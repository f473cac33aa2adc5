/* The optimisers, by PyTorch's formulas, and the gradient's norm. */
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

#include <math.h>

/* What is the same for every parameter of an update. */
typedef struct {
  step_args step;
  float scale, decay;
  bool nesterov;
} rates;

/* The three optimisers return whether they met a gradient that is not finite, which is one whose exponent
 * bits are all set. Adding one to such an exponent carries into the sign bit. */
PORTABLE uint32_t fault_bits(float gradient) { return (float_bits(gradient) & 0x7F800000u) + 0x00800000u; }

VECTORIZED static bool sgd(rates r, const float *restrict gradient, float *restrict weight, size_t count) {
  uint32_t faults = 0;
  for (size_t i = 0; i < count; i++) {
    faults |= fault_bits(gradient[i]);
    weight[i] -= r.step.lr * (r.scale * gradient[i] + r.decay * weight[i]);
  }
  return faults >> 31;
}

VECTORIZED static bool sgd_momentum(rates r, const float *restrict gradient, float *restrict weight,
                                    float *restrict velocity, size_t count) {
  uint32_t faults = 0;
  for (size_t i = 0; i < count; i++) {
    faults |= fault_bits(gradient[i]);
    float g = r.scale * gradient[i] + r.decay * weight[i];
    velocity[i] = r.step.momentum * velocity[i] + g;
    weight[i] -= r.step.lr * (r.nesterov ? r.step.momentum * velocity[i] + g : velocity[i]);
  }
  return faults >> 31;
}

VECTORIZED static bool adamw(rates r, const float *restrict gradient, float *restrict weight,
                             float *restrict first, float *restrict second, size_t count) {
  float kept = 1.0f - r.step.lr * r.decay, rate = r.step.lr * r.step.adam_first;
  uint32_t faults = 0;
  for (size_t i = 0; i < count; i++) {
    float g = r.scale * gradient[i];
    faults |= fault_bits(gradient[i]);
    first[i] = (float)ADAMW_BETA1 * first[i] + (float)(1 - ADAMW_BETA1) * g;
    second[i] = (float)ADAMW_BETA2 * second[i] + (float)(1 - ADAMW_BETA2) * g * g;
    weight[i] =
        kept * weight[i] - rate * first[i] / (sqrtf(second[i]) * r.step.adam_second + (float)ADAMW_EPSILON);
  }
  return faults >> 31;
}

/* `moments` is where those of `at` start. */
static void apply(const pass *p, task self, span at, size_t moments, const float *gradient, float scale,
                  parameter_role role) {
  float *const *state = p->plan->state, *weights = state[PART_WEIGHTS] + at.first;
  const optimizer *o = &p->plan->spec.optimizer;
  rates r = {*p->step, scale, role == PARAMETER_MATRIX ? o->weight_decay : 0.0f, o->nesterov};
  bool fault;
  if (o->kind == OPTIMIZER_ADAMW)
    fault = adamw(r, gradient, weights, state[PART_MOMENT] + moments, state[PART_SECOND_MOMENT] + moments,
                  at.count);
  else if (o->has_momentum)
    fault = sgd_momentum(r, gradient, weights, state[PART_MOMENT] + moments, at.count);
  else
    fault = sgd(r, gradient, weights, at.count);
  if (fault) p->plan->workspaces[self.index].fault = true;
}

/* A fused update is never sharded, so its moments lie as its weights do. */
void cpu_update_now(const pass *p, task self, span values, const float *gradient, parameter_role role) {
  apply(p, self, values, values.first, gradient, 1.0f, role);
}

typedef struct {
  const pass *pass;
  span values;
  size_t moments;
  float scale;
} update_job;

static void update_task(const void *context, task self) {
  const update_job *job = context;
  const cpu_plan *plan = job->pass->plan;
  span mine = span_share(job->values, self.index, self.count, 16);
  for (int i = 0; i < plan->spec.parameter_count; i++) {
    size_t first = plan->layout->places[i].offset, end = first + plan->layout->places[i].size;
    if (first < mine.first) first = mine.first;
    if (end > span_end(mine)) end = span_end(mine);
    if (first < end)
      apply(job->pass, self, (span){first, end - first}, job->moments + first - job->values.first,
            plan->gradient + first, job->scale, plan->spec.parameters[i].role);
  }
}

void cpu_update(const pass *p, span values, size_t moments, float scale) {
  int threads = p->plan->threads;
  team_run(threads, team_tasks(threads, values.count * VALUE_OPERATIONS), update_task,
           &(update_job){p, values, moments, scale});
}

VECTORIZED static double sum_squares(const float *values, size_t count) {
  enum { WIDTH = 16 };
  double partials[WIDTH] = {0}, sum = 0;
  size_t i = 0;
  for (; i + WIDTH <= count; i += WIDTH)
    for (size_t k = 0; k < WIDTH; k++) partials[k] += (double)values[i + k] * values[i + k];
  for (; i < count; i++) sum += (double)values[i] * values[i];
  for (size_t k = 0; k < WIDTH; k++) sum += partials[k];
  return sum;
}

/* The norm is summed in this many shares whatever the thread count, which may differ between ranks that must
 * all come to the same scale. */
enum { NORM_SHARES = 256 };

typedef struct {
  const float *gradient;
  span values;
  double *squares; /* [NORM_SHARES] */
} norm_job;

static void norm_task(const void *context, task self) {
  const norm_job *job = context;
  span mine = span_share(job->values, self.index, self.count, 16);
  job->squares[self.index] = sum_squares(job->gradient + mine.first, mine.count);
}

double cpu_gradient_squares(const cpu_plan *plan, span values) {
  double squares[NORM_SHARES], sum = 0;
  team_run(plan->threads, NORM_SHARES, norm_task, &(norm_job){plan->gradient, values, squares});
  for (int i = 0; i < NORM_SHARES; i++) sum += squares[i];
  return sum;
}
