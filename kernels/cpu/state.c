/* A run's state as plain floats: import, snapshots and export, and block momentum, which averages it.
 * Between steps plan->gradient is not in use, and serves as scratch here; its padding stays zero. */
#include "base/memory.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/packed.h"

#include <stdlib.h>

typedef struct {
  const cpu_plan *plan;
  const float *weights;
  float *packed;
} pack_job;

/* Each group's rows are a matrix of their own. An upconv multiplies by its matrix's transpose. */
static void pack_task(const void *context, task self) {
  const pack_job *job = context;
  for (const node *n = job->plan->nodes; n <= plan_last_node(job->plan); n++) {
    if (!stage_has_weights(&n->stage)) continue;
    bool is_transposed = n->stage.kind == STAGE_UPCONV;
    size_t height = (size_t)(n->matrix.rows / n->stage.groups), pitch = (size_t)n->matrix.pitch;
    size_t rows = is_transposed ? pitch : height, k = is_transposed ? height : pitch;
    span mine = span_share((span){0, rows}, self.index, self.count, PANEL_WIDTH);
    for (size_t at = n->matrix.offset; at < n->matrix.offset + n->matrix.size; at += rows * k)
      packed_arrange((operand){job->weights + at, pitch, is_transposed}, mine, k, job->packed + at);
  }
}

void cpu_pack_weights(const cpu_plan *plan, const float *weights, float *packed) {
  const plan_spec *spec = &plan->spec;
  for (int i = 0; i < spec->parameter_count; i++) {
    const placement *place = &plan->layout->places[i];
    if (spec->parameters[i].role != PARAMETER_MATRIX)
      memcpy(packed + place->offset, weights + place->offset, place->size * sizeof *packed);
  }
  int tasks = team_tasks(plan->threads, plan->layout->floats * VALUE_OPERATIONS);
  team_run(plan->threads, tasks, pack_task, &(pack_job){plan, weights, packed});
}

static dt_status import_packed(cpu_plan *plan, const float *values) {
  float *placed;
  DT_TRY(DT_NEW(placed, plan->layout->floats));
  placement_pack(&plan->spec, plan->layout->places, values, placed);
  cpu_pack_weights(plan, placed, plan->state[PART_WEIGHTS]);
  free(placed);
  return DT_OK;
}

dt_status cpu_state_import(cpu_plan *plan, state_part part, const float *values) {
  if (!plan_trains(&plan->spec)) return import_packed(plan, values);
  const exchange_schedule *schedule = &plan->layout->schedule;
  bool is_shared_out = part_is_moment(part);
  placement_pack(&plan->spec, plan->layout->places, values,
                 is_shared_out ? plan->gradient : plan->state[part]);
  for (const bucket *b = schedule->buckets; is_shared_out && b < schedule->buckets + schedule->bucket_count;
       b++)
    memcpy(plan->state[part] + b->moments, plan->gradient + b->own.first, b->own.count * sizeof(float));
  return DT_OK;
}

/* Collective where the moments are sharded. */
static dt_status collect_moments(cpu_plan *plan, state_part part, float *whole) {
  const exchange_schedule *schedule = &plan->layout->schedule;
  for (const bucket *b = schedule->buckets; b < schedule->buckets + schedule->bucket_count; b++) {
    memcpy(whole + b->own.first, plan->state[part] + b->moments, b->own.count * sizeof(float));
    if (b->route == ROUTE_SHARDED)
      DT_TRY(cpu_collective(plan, COLLECTIVE_ALLGATHER, whole + b->all.first, b->all.count));
  }
  return DT_OK;
}

dt_status cpu_snapshot(cpu_plan *plan, snapshot_slot slot) {
  for (state_part part = 0; part < PART_COUNT; part++) {
    float *copy = plan->snapshots[slot][part];
    if (!snapshot_has_part(&plan->spec, slot, part)) continue;
    if (part_is_moment(part))
      DT_TRY(collect_moments(plan, part, copy ? copy : plan->gradient));
    else if (copy)
      memcpy(copy, plan->state[part], plan->layout->floats * sizeof(float));
  }
  return DT_OK;
}

dt_status cpu_snapshot_export(cpu_plan *plan, snapshot_slot slot, state_part part, float *values) {
  placement_unpack(&plan->spec, plan->layout->places, plan->snapshots[slot][part], values);
  return DT_OK;
}

/* ---- Block momentum ---- */

typedef struct {
  cpu_plan *plan;
  float momentum;
} block_job;

static void run_block_job(cpu_plan *plan, task_function *function, float momentum) {
  int tasks = team_tasks(plan->threads, plan->layout->floats * VALUE_OPERATIONS);
  team_run(plan->threads, tasks, function, &(block_job){plan, momentum});
}

static span trained_share(const cpu_plan *plan, task self) {
  return span_share((span){0, plan->layout->schedule.trained}, self.index, self.count, 32);
}

static void block_begin_task(const void *context, task self) {
  const block_job *job = context;
  float *weights = job->plan->state[PART_WEIGHTS], *start = job->plan->block_start;
  const float *delta = job->plan->state[PART_BLOCK_DELTA];
  span mine = trained_share(job->plan, self);
  for (size_t i = mine.first; i < span_end(mine); i++) start[i] = weights[i] += job->momentum * delta[i];
}

dt_status cpu_block_begin(cpu_plan *plan, float momentum) {
  run_block_job(plan, block_begin_task, momentum);
  return DT_OK;
}

/* The weights and moments arrive as sums over the ranks. */
static void block_end_task(const void *context, task self) {
  const block_job *job = context;
  const cpu_plan *plan = job->plan;
  float ranks = plan->spec.ranks ? (float)plan->spec.ranks->size : 1.0f;
  float *weights = plan->state[PART_WEIGHTS], *delta = plan->state[PART_BLOCK_DELTA];
  span mine = trained_share(plan, self);
  for (state_part part = PART_WEIGHTS + 1; part < PART_BLOCK_DELTA; part++)
    for (size_t i = mine.first; plan->state[part] && i < span_end(mine); i++) plan->state[part][i] /= ranks;
  for (size_t i = mine.first; i < span_end(mine); i++) {
    weights[i] /= ranks;
    delta[i] = job->momentum * delta[i] + (weights[i] - plan->block_start[i]);
  }
}

dt_status cpu_block_end(cpu_plan *plan, float momentum) {
  size_t trained = plan->layout->schedule.trained, changing = plan->layout->changing;
  DT_TRY(cpu_collective(plan, COLLECTIVE_ALLREDUCE, plan->state[PART_WEIGHTS], changing));
  for (state_part part = PART_WEIGHTS + 1; part < PART_BLOCK_DELTA; part++)
    if (plan->state[part]) DT_TRY(cpu_collective(plan, COLLECTIVE_ALLREDUCE, plan->state[part], trained));
  for (size_t i = trained; i < changing && plan->spec.ranks; i++) /* the running statistics */
    plan->state[PART_WEIGHTS][i] /= (float)plan->spec.ranks->size;
  run_block_job(plan, block_end_task, momentum);
  return DT_OK;
}
