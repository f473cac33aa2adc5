/* Whom the watchdog names, in the cases that only NCCL or many nodes produce. */
#include "comm/blame.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

enum { SIZE = 8 };

typedef struct {
  rank_view views[SIZE];
} job;

static job job_at_step(int64_t step) {
  job ranks = {0};
  for (int rank = 0; rank < SIZE; rank++) {
    ranks.views[rank].last.step = step;
    snprintf(ranks.views[rank].last.host, BEAT_HOST_BYTES, "n%d", rank / 4);
  }
  return ranks;
}

static void expect_verdict(const job *ranks, const char *failure, const char *start) {
  char message[DT_MESSAGE_BYTES];
  blame_describe(ranks->views, SIZE, 0, 3, 10, failure, message, sizeof message);
  message[strlen(start)] = '\0';
  assert_string_equal(message, start);
}

static void the_rank_with_fewest_steps_is_named(void **state) {
  (void)state;
  job ranks = job_at_step(40);
  ranks.views[5].last.step = 24;
  expect_verdict(&ranks, NULL, "rank 5 on n1 stalled after step 24,");
}

static void a_busy_rank_is_named_before_those_that_wait_on_their_gpus(void **state) {
  (void)state;
  job ranks = job_at_step(40);
  ranks.views[0].last.step = 48;
  snprintf(ranks.views[0].last.activity, BEAT_ACTIVITY_BYTES, "validating");
  expect_verdict(&ranks, NULL, "rank 0 on n0 stalled while validating,");
}

static void nobody_is_singled_out_without_a_reason(void **state) {
  (void)state;
  job ranks = job_at_step(40);
  expect_verdict(&ranks, NULL, "every rank stalled after step 40,");
}

static void silence_outweighs_steps_and_a_long_list_is_cut(void **state) {
  (void)state;
  job ranks = job_at_step(40);
  ranks.views[1].last.step = 0;
  for (int rank = 2; rank < SIZE; rank++) ranks.views[rank].silence = 9;
  expect_verdict(&ranks, NULL, "rank 2 on n0, rank 3 on n0, rank 4 on n1, rank 5 on n1 and 2 more stopped");
}

static void a_dead_rank_is_named_before_the_error_that_it_causes(void **state) {
  (void)state;
  job ranks = job_at_step(40);
  ranks.views[6].silence = 5;
  expect_verdict(&ranks, "NCCL", "rank 6 on n1 stopped answering, and then rank 0 on n0 failed: NCCL");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_rank_with_fewest_steps_is_named),
      cmocka_unit_test(a_busy_rank_is_named_before_those_that_wait_on_their_gpus),
      cmocka_unit_test(nobody_is_singled_out_without_a_reason),
      cmocka_unit_test(silence_outweighs_steps_and_a_long_list_is_cut),
      cmocka_unit_test(a_dead_rank_is_named_before_the_error_that_it_causes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
