/* How far a run has come. Beside the weights and the optimiser's arrays, this is all that the loop carries
 * from step to step: row order, dropout and the rate follow from the seed and `step`. Equal on every rank. */
#pragma once

#include "src/train/schedule.h"

typedef struct {
  double sum;
  int64_t rows;
} loss_sum;

static inline double loss_mean(loss_sum loss) { return loss.sum / (double)loss.rows; }

typedef struct {
  int64_t step;          /* steps done and known to be good on every rank */
  loss_sum epoch_loss;   /* since the epoch began */
  loss_sum logged_loss;  /* since the last line that log_every asked for */
  double epoch_seconds;  /* that earlier processes spent on this epoch */
  int best_epoch;        /* from 1; 0 before any validation */
  double best_figure;    /* its monitored figure, unless that is the loss */
  double best_loss;      /* the lowest of any epoch, which newbob goes by */
  int stale_validations; /* since the best */
  newbob newbob;
} run_position;
