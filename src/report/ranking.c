#include "src/report/ranking.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum { UNVALIDATED = INT_MAX }; /* a group */

/* Lists of keys: what a loss measures; which rows validate, from files of their own or else from the training
 * data; and how a row's inputs are taken from its file. */
static const char *const MEASURE[] = {"loss", "labels", "target", "rate", NULL};
static const char *const VALID_FILES[] = {"valid",       "valid_x",     "valid_y", "valid_range",
                                          "valid_clean", "valid_noisy", NULL};
static const char *const HELD_OUT[] = {"train",      "train_x",  "train_y", "train_range", "valid_split",
                                       "split_seed", "stratify", "clean",   "noise",       "noisy",
                                       "snr",        "rir",      NULL};
static const char *const INPUTS[] = {"x_columns",   "ignore_columns", "input_shape", "context",
                                     "noise_aware", "frames",         NULL};

static const char *first_difference(const run_record *a, const run_record *b, const char *const *keys) {
  while (*keys && !config_key_differs(&a->settings, &b->settings, *keys)) keys++;
  return *keys;
}

/* 0 before a run has ended. */
static json_int_t validation_rows(const run_record *run) {
  return json_integer_value(run_result(run, "rows"));
}

/* Hashes see through copied and rewritten files, but cover the inputs as they were taken. */
static bool share_validation_rows(const run_record *a, const run_record *b) {
  if (a->validation_hash && b->validation_hash && !first_difference(a, b, INPUTS))
    return a->validation_hash == b->validation_hash;
  if (validation_rows(a) && validation_rows(b) && validation_rows(a) != validation_rows(b)) return false;
  bool has_own_files = a->settings.valid || a->settings.valid_x || a->settings.valid_clean;
  return !first_difference(a, b, VALID_FILES) && (has_own_files || !first_difference(a, b, HELD_OUT));
}

/* Statistics that were measured on other samples of the same targets differ a little. */
static bool share_units(const run_record *a, const run_record *b) {
  if (a->has_shapes && b->has_shapes) return fabs(a->log_target_scale - b->log_target_scale) < 0.01;
  return (a->settings.normalize == NORMALIZE_BOTH) == (b->settings.normalize == NORMALIZE_BOTH);
}

static const char *obstacle_between(const run_record *a, const run_record *b) {
  const char *key = first_difference(a, b, MEASURE);
  if (key) return key;
  bool has_same_hash = a->validation_hash && a->validation_hash == b->validation_hash;
  if (!has_same_hash && config_key_differs(&a->settings, &b->settings, "y_columns")) return "y_columns";
  if (!share_validation_rows(a, b)) return "validation data";
  return share_units(a, b) ? NULL : "the targets' normalisation";
}

static int compare_runs(const void *left, const void *right) {
  const run_record *a = left, *b = right;
  if (a->group != b->group) return a->group < b->group ? -1 : 1;
  double first = a->best[a->ranked_by], second = b->best[b->ranked_by];
  return figure_is_better(a->ranked_by, first, second)   ? -1
         : figure_is_better(a->ranked_by, second, first) ? 1
                                                         : a->number - b->number;
}

/* A group is the place of its first run. */
static int find_group(const run_record *runs, int index) {
  if (isnan(runs[index].best[FIGURE_VALID_LOSS])) return UNVALIDATED;
  int first = 0;
  while (first < index && (runs[first].group != first || obstacle_between(&runs[first], &runs[index])))
    first++;
  return first;
}

void ranking_sort(run_record *runs, int count) {
  for (int i = 0; i < count; i++) runs[i].group = find_group(runs, i);
  for (run_record *run = runs; run < runs + count; run++) {
    run->ranked_by = run_monitored(run);
    for (const run_record *other = runs; other < runs + count; other++)
      if (other->group == run->group && run_monitored(other) != run_monitored(run))
        run->ranked_by = FIGURE_VALID_LOSS;
  }
  qsort(runs, (size_t)count, sizeof *runs, compare_runs);
  for (int i = 0; i < count; i++) runs[i].colour = i;
}

const char *ranking_obstacle(const run_record *runs, int count) {
  const run_record *leader = NULL; /* the first group's first run, which the others were held against */
  for (const run_record *run = runs; run < runs + count; run++)
    if (run->group == runs->group && run->number == run->group) leader = run;
  for (const run_record *run = runs; leader && run < runs + count; run++)
    if (run->group != leader->group && run->number == run->group) return obstacle_between(leader, run);
  return NULL;
}
