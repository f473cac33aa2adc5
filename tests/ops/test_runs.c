/* What must hold bit for bit, and what a launch reports. These need no reference. */
#include "tests/ops/harness.h"

#include <math.h>
#include <string.h>

static void expect_state(trial *t, const char *what, const host_state *want) {
  host_state got = trial_export(t);
  bool well = compare_bits(t, what, &got, want);
  host_state_free(&got);
  if (well) return;
  trial_describe(t);
  fail();
}

/* Launches of 1, 2, 1 and the remaining steps, all pending at once, with an evaluation among them. */
static void run_in_pieces(trial *t, int steps, float *losses) {
  const int cuts[LAUNCH_MAX_PENDING + 1] = {0, 1, 3, 4, steps};
  for (int i = 0; i < LAUNCH_MAX_PENDING; i++) {
    CHECK(
        plan_launch(t->plan, &t->data, t->steps + cuts[i], cuts[i + 1] - cuts[i], (float[LAUNCH_VOTES]){0}));
    if (i == 0) CHECK(plan_evaluate(t->plan, &t->data, 0, t->row_count, &(evaluation){0}));
  }
  for (int i = 0; i < LAUNCH_MAX_PENDING; i++) {
    launch_record record;
    CHECK(plan_collect(t->plan, &record));
    memcpy(losses + cuts[i], record.loss, (size_t)(cuts[i + 1] - cuts[i]) * sizeof *losses);
  }
}

static void check_repeats(trial *t) {
  int steps = t->of.net->every_mode ? LAUNCH_MAX_STEPS : 6;
  trial_plan(t);
  expect_state(t, "import, then export", &t->start);
  launch_record whole = trial_launch(t, 0, steps);
  host_state want = trial_export(t);

  trial_import(t, &t->start);
  trial_launch(t, 0, steps);
  expect_state(t, "a rerun", &want);

  float losses[LAUNCH_MAX_STEPS];
  trial_import(t, &t->start);
  run_in_pieces(t, steps, losses);
  expect_state(t, "shorter launches", &want);
  assert_memory_equal(losses, whole.loss, (size_t)steps * sizeof *losses);

  trial_import(t, &t->start);
  trial_launch(t, 0, 2);
  host_state saved = trial_export(t);
  trial_plan(t);
  trial_import(t, &saved);
  trial_launch(t, 2, steps - 2);
  expect_state(t, "resuming in a new plan", &want);

  host_state_free(&saved);
  host_state_free(&want);
}

void test_repeats(void **state) { trial_on_each_path(*state, check_repeats); }

/* A snapshot holds the state of its moment, whatever is launched before it is read. */
static void check_snapshots(trial *t) {
  trial_plan(t);
  trial_launch(t, 0, 2);
  host_state early = trial_export(t);
  trial_launch(t, 2, 2);
  host_state late = trial_export(t);

  trial_import(t, &t->start);
  for (int first = 0; first < 6; first += 2) {
    CHECK(plan_launch(t->plan, &t->data, t->steps + first, 2, (float[LAUNCH_VOTES]){0}));
    if (first < 4) CHECK(plan_snapshot(t->plan, first == 0 ? SNAPSHOT_BEST : SNAPSHOT_STATE));
  }
  host_state best = trial_read(t, SNAPSHOT_BEST), kept = trial_read(t, SNAPSHOT_STATE);
  for (int i = 0; i < 3; i++) CHECK(plan_collect(t->plan, &(launch_record){0}));
  assert_memory_not_equal(early.parts[PART_WEIGHTS], late.parts[PART_WEIGHTS],
                          t->net.parameters * sizeof(float));
  assert_memory_equal(best.parts[PART_WEIGHTS], early.parts[PART_WEIGHTS], t->net.parameters * sizeof(float));
  assert_true(compare_bits(t, "the snapshot", &kept, &late));

  host_state_free(&early), host_state_free(&late), host_state_free(&best), host_state_free(&kept);
}

void test_snapshots(void **state) { trial_on_each_path(*state, check_snapshots); }

/* Values that are not finite, in one row of the second step. So that they reach no other row, every frame is
 * made a sentence of its own. */
static void check_faults(trial *t) {
  int width = t->spec.gather.frame_width, row = t->spec.rows * 2 - 1;
  float *frame =
      (float *)t->host.frames + (ptrdiff_t)(t->host.rows[row].first + t->spec.gather.context / 2) * width;
  for (int i = 0; i < t->row_count; i++) {
    row_descriptor *each = (row_descriptor *)&t->host.rows[i];
    each->low = each->high = each->first + t->spec.gather.context / 2;
  }
  const float poisons[] = {NAN, INFINITY};
  /* An activation that comes before any weights may make an infinity finite. */
  for (size_t i = 0; i < (stage_has_weights(t->spec.stages) && !t->of.net->frozen ? COUNT_OF(poisons) : 1);
       i++) {
    for (int column = 0; column < width; column++) frame[column] = poisons[i];
    trial_upload(t);
    trial_plan(t);
    launch_record record = trial_launch(t, 0, 2);
    if (record.faults[0] != 0 || record.faults[1] == 0) {
      trial_describe(t);
      fail_msg("with %g in the second step, the faults are %g and %g", poisons[i], record.faults[0],
               record.faults[1]);
    }
  }
}

void test_faults(void **state) {
  subject of = *(const subject *)*state;
  net_case plain = *of.net;
  plain.bytes = false;
  of.net = &plain;
  trial_on_each_path(&of, check_faults);
}

/* A rank without rows sends what the others send, or they would wait for it for ever. */
static void check_buckets(trial *t) {
  trial_plan(t);
  trial_launch(t, 0, 1);
  t->fake.history = 0;
  launch_record record = trial_launch(t, 1, 1);
  uint64_t with_rows = t->fake.history;
  assert_true(record.compute_seconds > 0 && record.exposed_seconds > 0);
  assert_true(record.overlap_seconds >= 0 && record.overlap_seconds <= record.compute_seconds);

  t->fake.history = 0;
  t->steps[2].rows = 0;
  record = trial_launch(t, 2, 1);
  assert_int_equal(t->fake.history, with_rows);
  assert_true(record.loss[0] == 0 && record.faults[0] == 0);
}

void test_buckets(void **state) { trial_on_each_path(*state, check_buckets); }
