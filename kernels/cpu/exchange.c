/* The tasks of kernels/exchange.h on the CPU. A collective goes on in comm's progress thread meanwhile. */
#include "base/bf16.h"
#include "base/clock.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

dt_status cpu_collective(const cpu_plan *plan, collective_kind kind, void *floats, size_t count) {
  return plan->spec.ranks ? collective_run(plan->spec.ranks, &(collective){kind, floats, count, DT_F32}, NULL)
                          : DT_OK;
}

dt_status cpu_sum_over_bunch(const cpu_plan *plan, float *sums, size_t count) {
  return bunch_ranks(&plan->spec) ? cpu_collective(plan, COLLECTIVE_ALLREDUCE, sums, count) : DT_OK;
}

/* ---- The gradient in bf16 ---- */

typedef struct {
  cpu_plan *plan;
  parameter_range values;
} wire_job;

static span wire_share(const wire_job *job, task self) {
  return span_share((span){job->values.first, job->values.count}, self.index, self.count, 32);
}

VECTORIZED static void narrow(const float *restrict values, uint16_t *restrict halves, size_t count) {
  for (size_t i = 0; i < count; i++) halves[i] = bf16_from_float(values[i]);
}

static void to_wire_task(const void *context, task self) {
  const wire_job *job = context;
  span mine = wire_share(job, self);
  narrow(job->plan->gradient + mine.first, job->plan->wire + mine.first, mine.count);
}

static void from_wire_task(const void *context, task self) {
  const wire_job *job = context;
  span mine = wire_share(job, self);
  for (size_t i = mine.first; i < span_end(mine); i++)
    job->plan->gradient[i] = bf16_to_float(job->plan->wire[i]);
}

static void convert(cpu_plan *plan, task_function *function, parameter_range values) {
  team_run(plan->threads, team_tasks(plan->threads, values.count * VALUE_OPERATIONS), function,
           &(wire_job){plan, values});
}

/* ---- Tasks ---- */

/* All ranks' rows of a factor, given this rank's, of which it zeroes those that are not live. */
static float *whole_factor(const pass *p, float *own, size_t units) {
  size_t rows = (size_t)p->plan->spec.rows;
  memset(own + p->rows * units, 0, (rows - p->rows) * units * sizeof *own);
  return own - rows * (size_t)p->plan->spec.ranks->rank * units;
}

/* Makes a transfer's values ready, and returns them. */
static void *load(const pass *p, const exchange_transfer *t) {
  cpu_plan *plan = p->plan;
  const bucket *b = &plan->layout->schedule.buckets[t->bucket];
  const node *n = &plan->nodes[b->lowest];
  switch (t->what) {
  case PAYLOAD_GRADIENT:
    if (!plan->wire) return plan->gradient + b->all.first;
    convert(plan, to_wire_task, b->all);
    return plan->wire + b->all.first;
  case PAYLOAD_X: return whole_factor(p, (float *)n->input, n->inputs);
  case PAYLOAD_DY: return whole_factor(p, n->dy, n->units);
  case PAYLOAD_WEIGHTS: return plan->state[PART_WEIGHTS] + b->all.first;
  case PAYLOAD_LOW_HALVES: break; /* only bf16 weights have any */
  }
  __builtin_unreachable();
}

static dt_status send(const pass *p, int index) {
  cpu_plan *plan = p->plan;
  const exchange_transfer *t = &plan->layout->schedule.transfers[index];
  if (transfer_is_gradient(t) && plan->first_start == 0) plan->first_start = clock_seconds();
  collective call = t->call;
  call.values = load(p, t);
  return plan->spec.ranks->start(plan->spec.ranks->context, &call, NULL, &plan->tickets[index]);
}

static dt_status await(cpu_plan *plan, int index) {
  const exchange_schedule *schedule = &plan->layout->schedule;
  const exchange_transfer *t = &schedule->transfers[index];
  DT_TRY(plan->spec.ranks->wait(plan->spec.ranks->context, plan->tickets[index]));
  if (t->what == PAYLOAD_GRADIENT && plan->wire)
    convert(plan, from_wire_task, schedule->buckets[t->bucket].own);
  return DT_OK;
}

/* Shards' norms travel rather than their squares, which might not fit a float. */
static dt_status find_clip_scale(cpu_plan *plan) {
  const exchange_schedule *schedule = &plan->layout->schedule;
  double squares = 0;
  for (const bucket *b = schedule->buckets; b < schedule->buckets + schedule->bucket_count; b++)
    squares += cpu_gradient_squares(plan, (span){b->own.first, b->own.count});
  if (schedule_is_sharded(schedule)) {
    plan->norms[plan->spec.ranks->rank] = (float)sqrt(squares);
    DT_TRY(cpu_collective(plan, COLLECTIVE_ALLGATHER, plan->norms, (size_t)plan->spec.ranks->size));
    squares = 0;
    for (int rank = 0; rank < plan->spec.ranks->size; rank++)
      squares += (double)plan->norms[rank] * plan->norms[rank];
  }
  plan->clip_scale = (float)fmin(1.0, plan->spec.optimizer.clip / (sqrt(squares) + 1e-6));
  return DT_OK;
}

static dt_status run_task(const pass *p, const exchange_task *due) {
  cpu_plan *plan = p->plan;
  const bucket *buckets = plan->layout->schedule.buckets;
  switch (due->verb) {
  case TASK_SEND: return send(p, due->transfer);
  case TASK_AWAIT: return await(plan, due->transfer);
  case TASK_CLIP: return find_clip_scale(plan);
  case TASK_WGRAD: cpu_dense_wgrad_of_bunch(p, &plan->nodes[buckets[due->bucket].lowest]); break;
  case TASK_UPDATE: {
    const bucket *b = &buckets[due->bucket];
    cpu_update(p, (span){b->own.first, b->own.count}, b->moments,
               plan->spec.optimizer.clip > 0 ? plan->clip_scale : 1.0f);
  }
  }
  return DT_OK;
}

dt_status cpu_exchange_until(const pass *p, int time) {
  cpu_plan *plan = p->plan;
  const exchange_schedule *schedule = &plan->layout->schedule;
  while (plan->next_task < schedule->task_count && schedule->tasks[plan->next_task].time <= time) {
    const exchange_task *due = &schedule->tasks[plan->next_task++];
    if (!plan->weights_are_whole || !task_shares_weights(schedule, due)) DT_TRY(run_task(p, due));
  }
  return DT_OK;
}

dt_status cpu_exchange_weights(cpu_plan *plan) {
  const exchange_schedule *schedule = &plan->layout->schedule;
  for (const exchange_task *due = schedule->tasks; due < schedule->tasks + schedule->task_count; due++)
    if (task_shares_weights(schedule, due)) DT_TRY(run_task(&(pass){.plan = plan}, due));
  return DT_OK;
}
