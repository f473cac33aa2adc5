/* One channel's way through a speech model, at the model's rate: all but the net itself. Files, the pipe and
 * libdtrain's stream share it. It goes a piece of some frames at a time, and only creating it allocates:
 *
 *   channel_put until there is no room, or set `ended`;
 *   channel_analyse; evaluate the piece's rows into its outputs; channel_synthesise;
 *   and again, until it `is_done`.
 *
 * The length of the pieces does not change the result, but for a window of frames beside digital silence. */
#pragma once

#include "src/audio/stft.h"
#include "src/model/model.h"

/* The frames in hand. */
typedef struct {
  int64_t count;   /* all but a recording's last piece have most_frames; that may have none */
  phasor *spectra; /* [count][bins]: noisy, and after channel_synthesise enhanced */

  const float *frames;  /* [frame_count][bins], as a plan takes them */
  row_descriptor *rows; /* [row_count]: one for each of `count`, or one sequence of them all */
  int64_t frame_count, row_count;
  float *outputs; /* [most_frames][bins]: for the net's, in the targets' units */
} channel_piece;

typedef struct {
  float least_gain; /* the caller's to set; 0 at first */
  bool ended;       /* likewise: no more samples will come */
  bool is_done;     /* as many have come out as went in */
  channel_piece piece;

  const model *model;
  stft transform;
  int most_frames;
  int behind, ahead; /* the frames on either side that a frame's outputs need */
  int64_t next;      /* the piece's first frame */
  int64_t total;     /* the samples put in */
  float *samples;    /* from hop next - behind - 1 on; zeros before the start */
  int64_t held, capacity;
  phasor *spectra; /* of the piece and the frames on either side */
  float *features,
      *normalised;           /* of the first frames, and then of those; the second under precise statistics */
  float gains[MIX_MAX_BINS]; /* of the last whole frame */
  float overlap[2 * MIX_MAX_BINS]; /* the two hops of the last frame, summed so far */
} channel;

/* The model is settled (speech_model.h), and outlives the channel. Free it even on failure. */
dt_status channel_create(const model *m, int most_frames, channel *self);
void channel_free(channel *self); /* leaves it zeroed; a zeroed one may be freed */

/* For another recording. */
void channel_restart(channel *self);

/* The least gain under a limit to the attenuation. It never underflows. */
static inline float channel_gain_at(double decibels) {
  return decibels < 600 ? (float)pow(10, -decibels / 20) : 0;
}

/* With pieces of one frame, a sample has come out once so many more have gone in. */
static inline int64_t channel_delay(const channel *self) {
  return (2 + (int64_t)self->ahead) * self->transform.hop - 1;
}

/* The samples that the next piece lacks. */
static inline int64_t channel_room(const channel *self) { return self->capacity - self->held; }

/* Takes as many as there is room for, and returns that number. */
int64_t channel_put(channel *self, const float *samples, int64_t count);

dt_status channel_analyse(channel *self);

/* The most samples that channel_synthesise will give for this piece. */
static inline int64_t channel_most_output(const channel *self) {
  return (self->piece.count + 2) * self->transform.hop;
}

/* Returns how many samples it gave. They go on from the last piece's, in step with the input. */
int64_t channel_synthesise(channel *self, float *output);
