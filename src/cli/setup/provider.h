/* A provider: the training and validation data that a run's keys name, taken up stage by stage. */
#pragma once

#include "src/config/config.h"
#include "src/data/loader/iterator.h"
#include "src/data/sources/file_source.h"
#include "src/model/model.h"
#include "src/train/hardware.h"

typedef struct recordings recordings; /* src/data/mixtures/recordings.h */
typedef struct data_provider data_provider;

/* The public head of each kind of provider. The settings and the hardware outlive it. */
struct data_provider {
  const char *name;              /* of the inputs, for messages */
  bool resizes;                  /* pictures, to input_shape */
  row_form frame;                /* one input frame */
  int named_classes;             /* 0 unless the targets are classes with names */
  int64_t valid_rows;            /* 0 without validation data */
  const recordings *valid_pairs; /* NULL unless that is recordings */
  uint64_t validation_hash;      /* of that data, unless the source's fingerprint covers it */
  /* Rank 0's, once the source is open; else 0. The first is of every validation row. The second is the
   * fingerprint of training rows that the checkpoint had resident, and that now stream. */
  uint64_t all_validation_hash, resident_hash;

  /* Checks the net's outputs against the targets, and sets `classes` and `names`. */
  dt_status (*match)(data_provider *self, model *m);
  /* The statistics of the inputs, times input_scale, and of the targets. Either may be NULL. Collective. */
  dt_status (*measure)(data_provider *self, double input_scale, norm *inputs, norm *targets);
  /* Adds each class's training rows to counts[classes]. Only where `match` has set `classes`. Collective. */
  dt_status (*count_classes)(data_provider *self, int classes, double *counts);
  /* May be NULL. The model now has its statistics, and no row has been read for training yet. */
  dt_status (*prepare)(data_provider *self, const model *m);
  /* Settles `order` if it `is_new`, or `cache` has become too small for it, and else follows it. Collective.
   */
  dt_status (*open_source)(data_provider *self, const source_options *options, bool is_new,
                           stream_order *order, source **out);
  dt_status (*open_iterator)(data_provider *self, const iterator_options *options, iterator **out);
  /* May be NULL. No more will be opened: lets go of whatever the source and the iterator do not need. */
  void (*release)(data_provider *self);
  /* After the source and the iterator are closed. */
  void (*close)(data_provider *self);
};

/* From `train` or train_x, and the keys beside them. The files are read to fit `parent`, unless that is NULL.
 * Close `*out` if it is set, on failure too. */
dt_status provider_open_files(const config *settings, const hardware *hw, row_rule rule, const model *parent,
                              data_provider **out);

/* From `clean`, with `noise` or `noisy`. Settles the keys whose defaults are different for audio. */
dt_status provider_open_audio(config *settings, const hardware *hw, row_rule rule, data_provider **out);

/* Random rows of input_shape, for `bench`. */
dt_status provider_open_random(const config *settings, row_rule rule, data_provider **out);
