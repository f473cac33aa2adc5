/* Enhancing many recordings at once, in rounds. All threads read, transform and write, a recording each, and
 * then the net takes a piece of every one. A recording's result does not depend on the others, and memory not
 * on its length, unless the model needs whole sentences. */
#pragma once

#include "src/audio/plot.h"
#include "src/audio/waveform.h"
#include "src/enhance/batch.h"

typedef struct {
  inference_options inference;
  float least_gain; /* as in channel.h */
  bool streams;     /* each hop comes out as soon as it can */
} enhancer_options;

enum { ENHANCER_MOST_SEATS = 32 };

/* One channel of a recording, at the model's rate. */
typedef struct {
  waveform input, output;
  channel path;  /* the enhancer's own, */
  int64_t taken; /* as is how far it has read `input` */
} enhancer_track;

/* The place of a recording that is under way. */
typedef struct {
  int number;    /* below ENHANCER_MOST_SEATS */
  int64_t index; /* of the recording */
  const char *name;
  int channels;
  plot *plot; /* NULL, or it takes the first channel's spectra */
  enhancer_track *tracks;
  bool ended, is_done; /* the input has; all the output has been made */
} enhancer_seat;

/* Where recordings come from and go to. Calls for different seats come on different threads. */
typedef struct {
  /* Sets `name` and `channels`, and may set `plot`. No channels pass the recording over. */
  dt_status (*open)(void *context, enhancer_seat *seat);
  /* Appends alike to each track's input, or sets `ended`, or both. */
  dt_status (*read)(void *context, enhancer_seat *seat);
  /* May take from the tracks' outputs. NULL leaves them whole for `close`. */
  dt_status (*write)(void *context, enhancer_seat *seat);
  /* Follows every `open`, with the first failure since. What it returns, unless DT_OK, stops all. */
  dt_status (*close)(void *context, enhancer_seat *seat, dt_status status);
} enhancer_io;

/* Enhances recordings first .. end - 1 with a settled model (speech_model.h). */
dt_status enhancer_run(const model *m, backend_device *device, enhancer_options options,
                       const enhancer_io *io, void *context, int64_t first, int64_t end);
