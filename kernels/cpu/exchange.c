/* All that passes between ranks: buckets of the gradient, and block momentum.
 *
 * Buckets are cut by the net's shapes alone, so every rank cuts the same. Every rank then updates from the
 * sum as it arrived, in bf16 too, and so the replicas stay bit-identical. */
#include "base/bf16.h"
#include "base/clock.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/vector.h"

/* A smaller sum is mostly latency, and waits for the next stage's gradient. */
enum { BUCKET_MIN_PARAMETERS = 1 << 16 };

/* Work on each of some parameters. */
typedef struct {
  backend_plan *plan;
  span parameters;
  float momentum;
} parameter_job;

static void run_on_parameters(task_function *function, parameter_job job) {
  int threads = job.plan->threads;
  team_run(threads, team_tasks(threads, job.parameters.count * VALUE_OPERATIONS), function, &job);
}

static span job_share(const parameter_job *job, task self) {
  return span_share(job->parameters, self.index, self.count, 32);
}

VECTORIZED static void narrow(const float *restrict values, uint16_t *restrict halves, size_t count) {
  for (size_t i = 0; i < count; i++) halves[i] = bf16_from_float(values[i]);
}

static void to_wire_task(const void *context, task self) {
  const parameter_job *job = context;
  span mine = job_share(job, self);
  narrow(job->plan->gradient + mine.first, job->plan->wire + mine.first, mine.count);
}

static void from_wire_task(const void *context, task self) {
  const parameter_job *job = context;
  span mine = job_share(job, self);
  for (size_t i = mine.first; i < span_end(mine); i++)
    job->plan->gradient[i] = bf16_to_float(job->plan->wire[i]);
}

static dt_status start_bucket(backend_plan *plan, span bucket) {
  bucket_queue *queue = &plan->queue;
  if (queue->started == 0) queue->first_start = clock_seconds();
  queue->buckets[queue->started++ % EXCHANGE_MAX_STARTED] = bucket;
  queue->unsent = bucket.first;
  if (!plan->wire)
    return plan->exchange.start(plan->exchange.context, plan->gradient + bucket.first, bucket.count, DT_F32,
                                NULL);
  run_on_parameters(to_wire_task, (parameter_job){plan, bucket, 0});
  return plan->exchange.start(plan->exchange.context, plan->wire + bucket.first, bucket.count, DT_BF16, NULL);
}

static dt_status finish_bucket(const pass *p) {
  backend_plan *plan = p->plan;
  span bucket = plan->queue.buckets[plan->queue.finished++ % EXCHANGE_MAX_STARTED];
  DT_TRY(plan->exchange.finish(plan->exchange.context));
  if (plan->wire) run_on_parameters(from_wire_task, (parameter_job){plan, bucket, 0});
  if (plan->spec.update == UPDATE_BY_BUCKET) cpu_update(p, bucket, 1.0f);
  return DT_OK;
}

void cpu_gradient_begin(backend_plan *plan) { plan->queue = (bucket_queue){.unsent = plan->parameters}; }

dt_status cpu_gradient_ready(const pass *p, size_t first) {
  bucket_queue *queue = &p->plan->queue;
  span bucket = {first, queue->unsent - first};
  if (!plan_sums_gradients(p->plan) || bucket.count == 0) return DT_OK;
  if (first > 0 && bucket.count < BUCKET_MIN_PARAMETERS) return DT_OK;
  if (queue->started - queue->finished == EXCHANGE_MAX_STARTED) DT_TRY(finish_bucket(p));
  return start_bucket(p->plan, bucket);
}

dt_status cpu_gradient_end(const pass *p) {
  backend_plan *plan = p->plan;
  span all = {0, plan->parameters};
  while (plan->queue.finished < plan->queue.started) DT_TRY(finish_bucket(p));
  if (plan->spec.update == UPDATE_DEFERRED) cpu_update(p, all, cpu_clip_scale(plan));
  if (plan->spec.update == UPDATE_BY_BUCKET && !plan_sums_gradients(plan)) cpu_update(p, all, 1.0f);
  return DT_OK;
}

dt_status cpu_sum_over_ranks(backend_plan *plan, void *floats, size_t count) {
  if (!plan->spec.exchange) return DT_OK;
  DT_TRY(plan->exchange.start(plan->exchange.context, floats, count, DT_F32, NULL));
  return plan->exchange.finish(plan->exchange.context);
}

static void block_begin_task(const void *context, task self) {
  const parameter_job *job = context;
  float *weights = job->plan->state[PART_WEIGHTS], *start = job->plan->block_start;
  const float *delta = job->plan->state[PART_BLOCK_DELTA];
  span mine = job_share(job, self);
  for (size_t i = mine.first; i < span_end(mine); i++) start[i] = weights[i] += job->momentum * delta[i];
}

dt_status cpu_block_begin(backend_plan *plan, float momentum) {
  run_on_parameters(block_begin_task, (parameter_job){plan, {0, plan->parameters}, momentum});
  return DT_OK;
}

/* The weights and moments arrive as sums over the ranks. */
static void block_end_task(const void *context, task self) {
  const parameter_job *job = context;
  const backend_plan *plan = job->plan;
  float ranks = plan->spec.exchange ? (float)plan->exchange.ranks : 1.0f;
  float *weights = plan->state[PART_WEIGHTS], *delta = plan->state[PART_BLOCK_DELTA];
  span mine = job_share(job, self);
  for (state_part part = PART_MOMENT; part < PART_BLOCK_DELTA; part++) {
    if (!plan->state[part]) continue;
    for (size_t i = mine.first; i < span_end(mine); i++) plan->state[part][i] /= ranks;
  }
  for (size_t i = mine.first; i < span_end(mine); i++) {
    weights[i] /= ranks;
    delta[i] = job->momentum * delta[i] + (weights[i] - plan->block_start[i]);
  }
}

dt_status cpu_block_end(backend_plan *plan, float momentum) {
  for (state_part part = PART_WEIGHTS; part < PART_BLOCK_DELTA; part++)
    if (plan->state[part]) DT_TRY(cpu_sum_over_ranks(plan, plan->state[part], plan->parameters));
  run_on_parameters(block_end_task, (parameter_job){plan, {0, plan->parameters}, momentum});
  return DT_OK;
}
