/* What a run folder says about its run. */
#pragma once

#include "src/config/keys.h"
#include "src/net/net.h"

#include <jansson.h>

/* The numeric fields of metrics.jsonl. */
typedef enum {
  FIGURE_EPOCH,
  FIGURE_STEP,
  FIGURE_LR,
  FIGURE_TRAIN_LOSS,
  FIGURE_VALID_LOSS,
  FIGURE_VALID_ERROR,
  FIGURE_VALID_STOI,
  FIGURE_VALID_SI_SDR,
  FIGURE_SAMPLES_PER_S,
  FIGURE_SECONDS,
  FIGURE_COUNT,
} figure;

extern const char *const figure_names[FIGURE_COUNT];

enum { CURVE_MOST_POINTS = 400 };

/* The lines of one kind, in bounded memory: each point is the mean of 2^halvings lines, but for the last. */
typedef struct {
  int64_t lines;
  int points, halvings;
  struct {
    double sum, count;
  } figures[CURVE_MOST_POINTS][FIGURE_COUNT];
} curve;

/* NAN where none of the point's lines has the figure. */
double curve_value(const curve *c, int point, figure which);

typedef struct {
  const char *folder;
  int number; /* its place among the runs that were named, from 0 */
  config settings;
  curve epochs, steps;
  double seconds; /* of all epochs */
  /* The epoch with the best monitored figure, or without validation the last. NAN for what it lacks. */
  double best[FIGURE_COUNT];
  json_t *summary; /* run.json, or NULL before the run has ended */
  net net;
  bool has_shapes;          /* the net's are known once weights have been saved */
  double log_target_scale;  /* with them: the mean log of what the targets are multiplied by for the loss */
  uint64_t validation_hash; /* the checkpoint's, of every row; 0 if it has none */
  int group;                /* these three are ranking_sort's */
  figure ranked_by;
  int colour; /* its place in the ranking */
} run_record;

/* Free it even on failure. */
dt_status run_read(const char *folder, int number, run_record *run);
void run_free(run_record *run);

figure run_monitored(const run_record *run);

/* Whether `value` of a validation figure beats `other`. */
bool figure_is_better(figure which, double value, double other);

/* One of the best model's fields in run.json, or NULL; and the value of a number, or NAN. */
const json_t *run_result(const run_record *run, const char *field);
double run_number(const json_t *value);

/* Whether the key decides a result, and is not the same in all. */
bool runs_differ_in(const run_record *runs, int count, const config_key *key);
