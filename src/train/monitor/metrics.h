/* The figures of a run, and metrics.jsonl, which has a line for each set of them. */
#pragma once

#include "base/error.h"
#include "src/train/monitor/tensorboard.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
  int epoch;                       /* from 1 */
  int64_t step;                    /* steps done in the whole run */
  double lr;                       /* of the last step */
  double train_loss;               /* the mean over the rows, each as its step met it */
  double valid_loss, valid_error;  /* NAN without validation data, or without class labels */
  double valid_stoi, valid_si_sdr; /* NAN without pairs of recordings to validate on */
  double samples_per_s;            /* over the steps alone */
  double seconds;                  /* the whole epoch, validation included */
} epoch_metrics;

typedef struct {
  int epoch;
  int64_t step;
  double lr;
  double train_loss; /* the mean over the rows since the line before */
} step_metrics;

typedef struct {
  FILE *stream;        /* NULL while closed */
  char path[PATH_MAX]; /* as it was opened */
  event_file events;   /* closed unless the lines are mirrored */
  char events_path[PATH_MAX];
} metrics_file;

/* Keeps the first `bytes` of the file, which a checkpoint vouches for, and drops what a lost run added, and
 * the stump of any line that was cut. */
dt_status metrics_open(const char *path, int64_t bytes, metrics_file *file);
void metrics_close(metrics_file *file);

/* Gives the lines so far, and all that follow, to a TensorBoard event file too. */
dt_status metrics_mirror(metrics_file *file, const char *path);

/* Lines are buffered, and a failure shows at the next flush. */
void metrics_add_epoch(metrics_file *file, const epoch_metrics *metrics);
void metrics_add_step(metrics_file *file, const step_metrics *metrics);

/* Hands the lines to the system without waiting for the disk. */
dt_status metrics_flush(metrics_file *file);

/* The file's length, after a flush. */
int64_t metrics_bytes(const metrics_file *file);

/* Waits until the lines flushed so far are on the disk. Any thread. */
dt_status metrics_sync(const metrics_file *file);
