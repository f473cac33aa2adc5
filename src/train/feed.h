/* A feed: the training and validation data that a run's keys name, taken up stage by stage. */
#pragma once

#include "src/data/walk.h"
#include "src/model/model.h"
#include "src/train/checkpoint.h"
#include "src/train/hardware.h"

typedef struct feed feed;

/* The public head of each kind of feed. The settings and the hardware outlive it. */
struct feed {
  const char *name;         /* of the inputs, for messages */
  row_form frame;           /* one input frame */
  int64_t valid_rows;       /* 0 without validation data */
  uint64_t validation_hash; /* of that data, unless the source's fingerprint covers it */
  /* Rank 0's, once the source is open; else 0. The first is of every validation row. The second is the
   * fingerprint of training rows that the checkpoint had resident, and that now stream. */
  uint64_t all_validation_hash, resident_hash;

  /* Checks the net's outputs against the targets, and sets `classes`. */
  dt_status (*match)(feed *self, model *m);
  /* The statistics of the inputs, times input_scale, and of the targets. Either may be NULL. Collective. */
  dt_status (*measure)(feed *self, double input_scale, norm *inputs, norm *targets);
  /* May be NULL. The model now has its statistics, and no row has been read for training yet. */
  dt_status (*prepare)(feed *self, const model *m);
  /* Settles `order` if it `is_new`, or `cache` has become too small for it, and else follows it. Collective.
   */
  dt_status (*open_source)(feed *self, const source_options *options, bool is_new, stream_order *order,
                           source **out);
  dt_status (*open_walk)(feed *self, const walk_options *options, walk **out);
  /* May be NULL. No more will be opened: lets go of whatever the source and the walk do not need. */
  void (*release)(feed *self);
  /* After the source and the walk are closed. */
  void (*close)(feed *self);
};

/* From train_x and the keys beside it. Close `*out` if it is set, on failure too. */
dt_status feed_open_files(const config *settings, const hardware *hw, row_rule rule, feed **out);

/* From `clean`, with `noise` or `noisy`. Settles the keys whose defaults are different for audio. */
dt_status feed_open_audio(config *settings, const hardware *hw, row_rule rule, feed **out);

/* Random rows of input_shape, for `bench`. */
dt_status feed_open_random(const config *settings, row_rule rule, feed **out);
