/* A trial's steps on several ranks, each a thread with a plan of its own and a share of every bunch. */
#include "tests/ops/harness.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 3 };

typedef struct rank {
  const trial *t;
  communicator ranks;
  struct rank *all;
  pthread_barrier_t *barrier;
  pending_collective pending[MOST_PENDING];
  collective_ticket started;
  backend_plan *plan;
  launch_record record;
  host_state state;
} rank;

static dt_status start(void *context, const collective *call, backend_stream *stream,
                       collective_ticket *ticket) {
  rank *self = context;
  *ticket = self->started++;
  return pending_take(self->t->of.device, call, self->ranks.rank, RANKS, stream,
                      &self->pending[*ticket % MOST_PENDING]);
}

static dt_status wait_for(void *context, collective_ticket ticket) {
  rank *self = context;
  size_t slot = ticket % MOST_PENDING;
  pending_collective *mine = &self->pending[slot];
  pthread_barrier_wait(self->barrier);
  for (size_t i = 0; i < mine->call.count; i++) {
    size_t owner = i * RANKS / mine->call.count;
    float value = 0;
    for (int other = 0; other < RANKS; other++) value += pending_value(&self->all[other].pending[slot], i);
    if (mine->call.kind == COLLECTIVE_ALLGATHER) value = pending_value(&self->all[owner].pending[slot], i);
    /* No plan may use another's share. Only its padding must last. */
    if (mine->call.kind == COLLECTIVE_REDUCE_SCATTER && owner != (size_t)self->ranks.rank)
      value = pending_value(mine, i) == 0 ? 0 : NAN;
    pending_set_result(mine, i, value);
  }
  pthread_barrier_wait(self->barrier);
  dt_status status = pending_deliver(self->t->of.device, mine);
  free(mine->given);
  return status;
}

static step_args share_of(step_args step, int index) {
  int first = step.rows * index / RANKS;
  step.rows = step.rows * (index + 1) / RANKS - first;
  step.first_row += first;
  step.global_row += first;
  return step;
}

/* Two launches, so that steps follow each other both within one and across them. */
static dt_status run_rank(rank *self) {
  const trial *t = self->t;
  step_args steps[TRIAL_ROUND];
  launch_record last;
  for (int i = 0; i < TRIAL_ROUND; i++) steps[i] = share_of(t->steps[i], self->ranks.rank);
  for (state_part part = 0; part < PART_COUNT; part++)
    if (plan_has_part(&t->spec, part)) DT_TRY(plan_import(self->plan, part, t->start.parts[part]));
  DT_TRY(plan_launch(self->plan, &t->data, steps, TRIAL_ROUND - 1, (float[LAUNCH_VOTES]){0}));
  DT_TRY(plan_launch(self->plan, &t->data, steps + TRIAL_ROUND - 1, 1, (float[LAUNCH_VOTES]){0}));
  DT_TRY(plan_collect(self->plan, &self->record));
  DT_TRY(plan_collect(self->plan, &last));
  self->record.loss[TRIAL_ROUND - 1] = last.loss[0];
  self->record.faults[TRIAL_ROUND - 1] = last.faults[0];
  DT_TRY(plan_snapshot(self->plan, SNAPSHOT_STATE));
  for (state_part part = 0; part < PART_COUNT && self->ranks.rank < RANKS - 1; part++)
    if (plan_has_part(&t->spec, part))
      DT_TRY(plan_export(self->plan, SNAPSHOT_STATE, part, self->state.parts[part]));
  return DT_OK;
}

/* The others would wait for a rank that has failed, and cmocka fails only from its own thread. */
static void *run_or_abort(void *self) {
  if (run_rank(self) == DT_OK) return NULL;
  fprintf(stderr, "%s\n", error_message());
  abort();
}

/* A rank that lacked any bit of the others' weights would evaluate differently. */
static void check_same_outputs(const trial *t, const rank *all) {
  size_t count = (size_t)t->spec.rows * trial_row_outputs(t);
  float *outputs;
  TEST_NEW(outputs, RANKS * count);
  for (size_t i = 0; i < RANKS; i++) {
    CHECK(
        plan_evaluate(all[i].plan, &t->data, 0, t->spec.rows, &(evaluation){.outputs = outputs + i * count}));
    assert_memory_equal(outputs + i * count, outputs, count * sizeof *outputs);
  }
  free(outputs);
}

host_state ranks_run(const trial *t, launch_record *record) {
  static rank all[RANKS];
  pthread_barrier_t barrier;
  pthread_t threads[RANKS];
  pthread_barrier_init(&barrier, NULL, RANKS);
  for (int i = 0; i < RANKS; i++) {
    all[i] =
        (rank){t, {&all[i], start, wait_for, false, i, RANKS}, all, &barrier, .state = host_state_create(t)};
    plan_spec spec = t->spec;
    spec.rows = (spec.rows + RANKS - 1) / RANKS;
    spec.ranks = &all[i].ranks;
    spec.snapshots = i < RANKS - 1; /* the last takes part without any */
    CHECK(plan_create(t->of.device, &spec, &all[i].plan));
  }
  for (int i = 0; i < RANKS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, run_or_abort, &all[i]), 0);
  for (int i = 0; i < RANKS; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&barrier);

  check_same_outputs(t, all);
  assert_true(compare_bits(t, "the second rank", &all[1].state, &all[0].state));
  for (int i = 0; i < RANKS; i++) plan_destroy(all[i].plan);
  for (int i = 1; i < RANKS; i++) host_state_free(&all[i].state);
  *record = all[0].record;
  return all[0].state;
}
