/* A corpus: speech and noise as complex spectra in one store, and which stretches of the store
 * are for training and which are kept out of it. */
#pragma once

#include "src/data/mixtures/spectra_store.h"

typedef struct recordings recordings; /* recordings.h */

/* Frames of the store. */
typedef struct {
  int64_t first;
  int32_t frames;
} clip;

/* What one mixture has of a recording of speech. */
typedef struct {
  clip own;
  clip whole;            /* all that its part of the corpus has of that recording */
  float recording_power; /* the mean over a cell */
} speech_piece;

typedef struct {
  clip *items;
  int64_t count;
} clip_list;

typedef struct {
  speech_piece *pieces;
  int64_t piece_count;
  clip_list noise;
  clip_list generated; /* noise that is not the user's; there may be none */
  int64_t frames;      /* of speech */
} corpus_part;

typedef struct {
  backend_device *device;
  int rate, bins;
  int piece_frames; /* the most in a piece */
  recordings *speech;
  spectra_store spectra;
  float *powers; /* of each frame of the store: the mean over a cell */
  int rooms;     /* the speech is stored so many times more, each recording in a room of its own each time */
  int64_t room_offset; /* from a frame to its next copy */
  /* Pairs have no noise clips: a frame's noise, the noisy frame less the clean one, is this many frames on.
   */
  int64_t pair_offset;
  corpus_part train, valid; /* `valid` is empty with valid_split=0 */
  uint64_t fingerprint;
} corpus;

typedef struct {
  const char *key;                   /* that named `clean` */
  const char *clean, *noise, *noisy; /* folders; one of the last two is NULL */
  const char *rir;                   /* NULL, or beside `noise` a folder of room responses */
  int frames;                        /* in a sequence, or 0 */
  int rate;                          /* Hz */
  unsigned sound_flags;              /* sound_open's */
  bool augment;                      /* adds generated noise */
  double valid_split;                /* 1 leaves nothing for training */
  uint64_t seed, split_seed;
  int64_t cache; /* the most bytes on the device; 0 for what fits */
} corpus_options;

/* Every rank holds the whole corpus. Close it even on failure. Not collective. */
dt_status corpus_open(const corpus_options *options, backend_device *device, int threads, int node_ranks,
                      corpus **out);

/* The mean power of a cell. */
float corpus_power(const corpus *c, clip sound);

void corpus_close(corpus *c); /* takes NULL */
