/* The optimisers, by PyTorch's formulas, and the gradient's norm. */
#include "kernels/cpu/plan.h"
#include "kernels/cpu/vector.h"

#include <math.h>

/* What is the same for every parameter of an update. */
typedef struct {
  step_args step;
  float scale, decay;
} rates;

/* The three optimisers return whether they met a gradient that is not finite, which is one whose exponent
 * bits are all set. Adding one to such an exponent carries into the sign bit. */
VECTOR_INLINE uint32_t fault_bits(float gradient) {
  return (float_bits(gradient) & 0x7F800000u) + 0x00800000u;
}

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
    velocity[i] = r.step.momentum * velocity[i] + (r.scale * gradient[i] + r.decay * weight[i]);
    weight[i] -= r.step.lr * velocity[i];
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

static void apply(const pass *p, task self, span at, const float *gradient, float scale, bool are_weights) {
  float *const *state = p->plan->state, *weights = state[PART_WEIGHTS] + at.first;
  const optimizer *o = &p->plan->spec.optimizer;
  rates r = {*p->step, scale, are_weights ? o->weight_decay : 0.0f};
  bool fault;
  if (o->kind == OPTIMIZER_ADAMW)
    fault = adamw(r, gradient, weights, state[PART_MOMENT] + at.first, state[PART_SECOND_MOMENT] + at.first,
                  at.count);
  else if (o->has_momentum)
    fault = sgd_momentum(r, gradient, weights, state[PART_MOMENT] + at.first, at.count);
  else
    fault = sgd(r, gradient, weights, at.count);
  if (fault) p->plan->workspaces[self.index].fault = true;
}

void cpu_update_now(const pass *p, task self, span parameters, const float *gradient, bool are_weights) {
  apply(p, self, parameters, gradient, 1.0f, are_weights);
}

typedef struct {
  const pass *pass;
  span parameters;
  float scale;
} update_job;

/* Updates what `mine` holds of the parameters first .. end - 1. */
static void apply_within(const update_job *job, task self, span mine, size_t first, size_t end,
                         bool are_weights) {
  if (first < mine.first) first = mine.first;
  if (end > span_end(mine)) end = span_end(mine);
  if (first < end)
    apply(job->pass, self, (span){first, end - first}, job->pass->plan->gradient + first, job->scale,
          are_weights);
}

static void update_task(const void *context, task self) {
  const update_job *job = context;
  const backend_plan *plan = job->pass->plan;
  span mine = span_share(job->parameters, self.index, self.count, 16);
  for (int i = 0; i < plan->spec.stage_count; i++) {
    placement place = plan->places[i];
    apply_within(job, self, mine, place.weights, place.biases, true);
    apply_within(job, self, mine, place.biases, place.biases + (size_t)place.rows, false);
  }
}

void cpu_update(const pass *p, span parameters, float scale) {
  int threads = p->plan->threads;
  team_run(threads, team_tasks(threads, parameters.count * VALUE_OPERATIONS), update_task,
           &(update_job){p, parameters, scale});
}

VECTORIZED static double sum_squares(const float *values, size_t count) {
  enum { LANES = 16 };
  double lanes[LANES] = {0}, sum = 0;
  size_t i = 0;
  for (; i + LANES <= count; i += LANES)
    for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += (double)values[i + lane] * values[i + lane];
  for (; i < count; i++) sum += (double)values[i] * values[i];
  for (size_t lane = 0; lane < LANES; lane++) sum += lanes[lane];
  return sum;
}

/* The norm is summed in this many shares whatever the thread count, which may differ between ranks that must
 * all come to the same scale. */
enum { NORM_SHARES = 256 };

typedef struct {
  const backend_plan *plan;
  double *squares; /* [NORM_SHARES] */
} norm_job;

static void norm_task(const void *context, task self) {
  const norm_job *job = context;
  span mine = span_share((span){0, job->plan->parameters}, self.index, self.count, 16);
  job->squares[self.index] = sum_squares(job->plan->gradient + mine.first, mine.count);
}

float cpu_clip_scale(const backend_plan *plan) {
  double clip = plan->spec.optimizer.clip, squares[NORM_SHARES], sum = 0;
  if (clip == 0) return 1.0f;
  team_run(plan->threads, NORM_SHARES, norm_task, &(norm_job){plan, squares});
  for (int i = 0; i < NORM_SHARES; i++) sum += squares[i];
  return (float)fmin(1.0, clip / (sqrt(sum) + 1e-6));
}
