/* The net's part in enhancing: the pieces of many channels at once. A channel keeps to one *lane*, which for
 * a causal sequence is a row of a plan that carries its state. */
#pragma once

#include "src/enhance/channel.h"
#include "src/model/inference.h"

typedef struct shaped_net shaped_net;

typedef struct {
  const model *model;
  backend_device *device;
  inference_options options;
  int width;       /* the lanes of one evaluation */
  int most_frames; /* of a piece, unless the model needs whole sentences */

  shaped_net **nets; /* made when first needed */
  int net_count;
  float *frames, *outputs; /* [width][most_frames][bins] */
  row_descriptor *rows;    /* [width] */
} batch;

/* For a stream, it takes one frame of one channel at a time. Close it even on failure. */
dt_status batch_open(const model *m, backend_device *device, inference_options options, bool streams,
                     batch *self);
void batch_close(batch *self);

/* Fills the outputs of lanes[count], where an idle lane is NULL. A lane's result depends neither on the
 * others nor on its number. It may be idle only between recordings. */
dt_status batch_run(batch *self, channel_piece *const *lanes, int count);

/* For a model that needs whole sentences: the frames for which a channel of so many must be created. Refuses
 * too many. Any thread. */
dt_status batch_fit_sentence(const batch *self, int64_t frames, int *most_frames);
