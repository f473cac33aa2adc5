/* From a recipe's keys and data to a model that is ready to train, and its rows on the device. */
#pragma once

#include "src/cli/setup/provider.h"
#include "src/train/loop/train.h"

typedef struct {
  config *settings;
  const hardware *hardware;
  const model *resumed;  /* the checkpoint's; NULL on a first start */
  model base;            /* the model that `init` names, if it is one of dtrain's and the run is new */
  bool asks_target_norm; /* the keys say normalize=both, rather than a default or `init` */
  model model;
  data_provider *provider;
  augmentation augment;
  float *class_weights; /* or NULL */
} setup;

/* Reads the data's headers, shapes the model, checks that everything fits, and writes into `settings` every
 * key that was left to the data or to `init`. Close it even on failure. Collective. */
dt_status setup_open(config *settings, const hardware *hw, const model *resumed, setup *self);

/* Gives the model its statistics and starting weights. Collective. */
dt_status setup_fill_model(setup *self);

/* The keys' options, with those that depend on the model and the data. After setup_fill_model. */
train_options setup_train_options(const setup *self);

/* Opens the rows and attaches them to the trainer. `order` is read on resuming, and else set. Collective. */
dt_status setup_attach(setup *self, trainer *t, stream_order *order);

/* After the trainer is destroyed. Takes a zeroed one. */
void setup_close(setup *self);
