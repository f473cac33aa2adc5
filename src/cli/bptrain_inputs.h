/* What BPtrain's keys name, checked and ready to train: the model with its starting weights, and the rows. */
#pragma once

#include "src/config/config.h"
#include "src/data/sources/chunks.h"
#include "src/model/model.h"

typedef struct {
  model model;
  dataset *data;
  rowset *train, *valid; /* `valid` is NULL without cv_sent_range */
  chunk_order order;
} bptrain_inputs;

/* Settles the variant in `settings`. Writes no file. Close it even on failure. */
dt_status bptrain_inputs_open(config *settings, bptrain_inputs *inputs);
void bptrain_inputs_close(bptrain_inputs *inputs);
