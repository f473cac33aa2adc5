/* A checkpoint: a model file that also holds all else that resuming takes. docs/training.md has
 * the schema. */
#pragma once

#include "comm/comm.h"
#include "src/data/sources/file_source.h"
#include "src/model/model.h"
#include "src/train/checkpoint/position.h"

enum { CHECKPOINT_FORMAT_VERSION = 1 };

/* What a run's files held when it first started, and the order that it settled on. Hashes are 0 for
 * no file. */
typedef struct {
  uint64_t data, stamp;                /* the source's */
  uint64_t validation, all_validation; /* of a sample; of every row, which release 0.1.0 did not keep */
  uint64_t init, norm_file;
  stream_order order;
} run_inputs;

/* Arrays of net.parameters floats: the parts of the state, and then the best weights. */
enum { ARRAY_BEST = PART_COUNT, ARRAY_COUNT };

typedef struct {
  model model;                /* arrays[PART_WEIGHTS] is its `parameters` */
  float *arrays[ARRAY_COUNT]; /* NULL for one that the run does not have */
  float best_variance_gain;   /* the best model's, which is otherwise described as `model` is */
  run_position position;
  run_inputs inputs;
  int64_t metrics_bytes; /* the length of metrics.jsonl at this step */
  char *recipe;
} checkpoint;

/* Atomic and synced. The old file is kept as `previous`, unless that is NULL. */
dt_status checkpoint_write(const char *path, const char *previous, const checkpoint *state);

/* Free it even on failure. `*is_newer` tells a later version's file from a damaged one. */
dt_status checkpoint_read(const char *path, checkpoint *state, bool *is_newer);

/* Copies rank 0's checkpoint, but for the best weights, into the zeroed ones of the others, which need not
 * see its file. Collective. */
dt_status checkpoint_broadcast(comm *ranks, checkpoint *state);

/* For one that was read or received. Leaves it zeroed. */
void checkpoint_free(checkpoint *state);

/* A shallow copy of the model that has the best weights. */
model checkpoint_best_model(const checkpoint *state);
