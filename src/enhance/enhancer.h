/* Enhancing one channel at the model's rate, as a stream. The result does not depend on how the samples are
 * cut into pushes, and the memory does not grow with their number. */
#pragma once

#include "src/audio/plot.h"
#include "src/audio/stft.h"
#include "src/audio/waveform.h"
#include "src/model/inference.h"

/* Completes a model's audio settings from its width and the rate and target `asked` for, if any, and refuses
 * a model that cannot enhance. `path` is its file, for messages. */
dt_status enhancer_settle_model(model *m, model_audio asked, const char *path);

/* What all channels share: the net, and buffers for a batch of frames. */
typedef struct {
  inference net;
  stft transform;
  phasor *spectra;
  float *features, *outputs;
  row_descriptor *rows;
} enhancer;

/* Close it even on failure. */
dt_status enhancer_open(const model *m, backend_device *device, inference_options options, enhancer *self);
void enhancer_close(enhancer *self);

/* Frame t is hops t and t + 1. Frame -1 exists too, so that the first hop lies in two frames like the rest.
 */
typedef struct {
  waveform input;                                   /* the caller appends here */
  int64_t first_hop;                                /* of `input` */
  int64_t next;                                     /* the first frame that has not been enhanced */
  float overlap[MIX_MAX_BINS];                      /* the second hop of the frame before that */
  float head[NOISE_ESTIMATE_FRAMES * MIX_MAX_BINS]; /* the features of the first frames */
  plot *plot;                                       /* the caller may set this */
} enhancer_channel;

/* Free `channel->input` afterwards. */
dt_status enhancer_start(const enhancer *self, enhancer_channel *channel);

/* Appends to `output` as much as the input so far allows. Once the input has `ended`, that is all of it,
 * rounded up to a whole hop. */
dt_status enhancer_advance(enhancer *self, enhancer_channel *channel, bool ended, waveform *output);
