/* What a person sees of a run: a line an epoch and, on a terminal, a bar below it. */
#pragma once

#include "src/train/monitor/metrics.h"
#include "src/train/monitor/terminal.h"

#include <stdbool.h>

typedef struct {
  bool has_bar, is_drawn;
  terminal screen; /* if it has a bar */
  int epochs;
  int64_t epoch_steps, epoch_rows;
  int64_t first_step; /* where this process took up the run */
  double started, next_draw;
} progress;

/* Only the rank that `speaks` draws a bar. */
progress progress_start(bool speaks, int epochs, int64_t epoch_steps, int64_t epoch_rows, int64_t first_step);
void progress_stop(progress *bar); /* takes a zeroed one */

/* Redraws the bar, at most ten times a second, with `step` steps of the run done. */
void progress_draw(progress *bar, int64_t step, double loss);

/* Wipes the bar, so that a message can take its place. */
void progress_clear(progress *bar);

void progress_log_epoch(progress *bar, const epoch_metrics *metrics);
