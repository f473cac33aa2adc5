/* The training loop. Every front end fills in a train_job and runs it:
 *
 *   trainer_create(&job, &t);       the plan takes its memory
 *   ... open a source with trainer_source_options(t), and an iterator with trainer_iterator_options(t) ...
 *   trainer_attach(t, source, iterator);
 *   trainer_run(t, INT64_MAX);
 *   trainer_export(t);              the model now holds the trained weights
 *   trainer_destroy(t);
 */
#pragma once

#include "src/data/loader/iterator.h"
#include "src/data/loader/source.h"
#include "src/model/model.h"
#include "src/train/checkpoint/position.h"
#include "src/train/hardware.h"
#include "src/train/monitor/metrics.h"
#include "src/train/schedule.h"

typedef struct recordings recordings; /* src/data/mixtures/recordings.h */
typedef struct run_folder run_folder; /* src/train/checkpoint/folder.h */

/* Called on every rank. Either may be NULL. */
typedef struct {
  void *context;
  void (*slab)(void *context, const source_slab *rows); /* before its first step is launched */
  void (*epoch)(void *context, const epoch_metrics *metrics);
} train_listener;

typedef struct {
  int bunch; /* rows in a step, over all ranks */
  uint64_t seed;
  bool shuffle;
  int64_t cache; /* the most bytes of training data that a rank holds; 0 for what fits */

  optimizer_kind optimizer;
  schedule_options schedule;
  number_list momentum; /* by epoch */
  bool nesterov;
  double weight_decay;
  double clip; /* the gradient's largest norm; 0 for none */

  /* Validation has none of these. */
  augmentation augment;
  double label_smoothing;
  const float *class_weights; /* NULL, or [model_class_count] */

  exchange_kind exchange;
  int sync_every; /* steps, for EXCHANGE_BLOCK */
  dt_type wire;
  monitor_choice monitor;
  int patience;           /* validations without a new best that finish the run; 0 for no limit */
  bool shares_validation; /* among the ranks; else rank 0 does it all */

  interval checkpoint_every;     /* with a folder only, as is the next */
  int log_every;                 /* steps; 0 for never */
  int valid_every;               /* epochs, and the last in any case; 0 is 1 */
  const char *divergence_advice; /* a sentence, for a run without a folder */
} train_options;

/* All that this points at outlives the trainer. The loss is the model's. */
typedef struct {
  train_options options;
  const hardware *hardware;
  model *model;                  /* with its starting weights */
  double gradient_factor;        /* the gradient is this times the mean over the bunch: normally 1 */
  int64_t valid_rows;            /* 0 without validation; an upper bound will do */
  const recordings *valid_pairs; /* NULL, or what validation also enhances and scores */
  run_folder *folder;            /* NULL: nothing is written, and signals keep their usual effect */
  bool quiet;                    /* no progress bar, no line for an epoch, no advice */
  train_listener listener;
} train_job;

typedef struct trainer trainer;

/* Destroy it even on failure. Collective. */
dt_status trainer_create(const train_job *job, trainer **out);
void trainer_destroy(trainer *t); /* takes NULL */

source_options trainer_source_options(const trainer *t);

/* False on a rank that takes no part in validation, and so needs no iterator. */
bool trainer_iterator_options(const trainer *t, iterator_options *options);

/* Hands over the data, which trainer_destroy closes, and goes to the folder's checkpoint if there is one.
 * `valid` may be NULL as above. Collective. */
dt_status trainer_attach(trainer *t, source *rows, iterator *valid);

/* Runs `steps` more steps, or to the end of the run, and waits for them. DT_STOPPED means that the ranks
 * agreed to stop early and the checkpoint is written. Collective. */
dt_status trainer_run(trainer *t, int64_t steps);

/* Whether the last epoch is done, or newbob or patience has ended the run. */
bool trainer_finished(const trainer *t);

const source *trainer_source(const trainer *t);
const run_position *trainer_position(const trainer *t);

/* Copies the weights as they now are into rank 0's model. Collective. */
dt_status trainer_export(trainer *t);

/* Seconds since trainer_create, as means over the ranks. */
typedef struct {
  double compute, exposed, overlap; /* as in launch_record */
  double data_wait;                 /* this rank's own, waiting for slabs */
} train_times;

train_times trainer_times(const trainer *t);

/* What this rank sends in a step, on average, and the optimiser's state that it holds. */
dt_status trainer_wire_bytes(const trainer *t, size_t *bytes);
size_t trainer_optimizer_bytes(const trainer *t);

/* plan_describe's words. */
const char *trainer_kernels(const trainer *t);
