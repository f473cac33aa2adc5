/* The learning rate of each step. */
#pragma once

#include "base/quantity.h"

#include <stdbool.h>

/* The validation figure by which an epoch is the best. */
typedef enum { MONITOR_LOSS, MONITOR_ERROR, MONITOR_STOI, MONITOR_SI_SDR } monitor_choice;

typedef enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_NEWBOB } schedule_kind;

typedef struct {
  schedule_kind kind;
  number_list lr; /* by epoch */
  int warmup;     /* steps */
  int epochs;
} schedule_options;

/* What newbob has learnt from validation. All zero at the start, and under the other schedules. */
typedef struct {
  int halvings;
  bool ended;
} newbob;

/* The rate of `step`, from 0 over the whole run. Linear and cosine fall from the end of the warm-up, and
 * would reach zero at the step after the last. */
double schedule_rate(schedule_options options, newbob state, int64_t epoch_steps, int64_t step);

/* Judges an epoch by how far its validation loss lies below the best before it. The rate is halved after the
 * first epoch that gains under 1%, and after every later one, until one gains under 0.1% and ends the run. */
newbob schedule_judge(newbob state, double best_loss, double loss);
