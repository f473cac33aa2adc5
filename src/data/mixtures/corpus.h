/* A corpus: speech and noise as complex spectra in one store, and which stretches of the store
 * are for training and which are kept out of it. */
#pragma once

#include "src/data/mixtures/spectra_store.h"

/* Speech is mixed in pieces of at most this many frames, about 4 s, so that a slab holds many conditions. */
enum { PIECE_FRAMES = 256 };

/* Frames of the store. Powers are means over a cell. */
typedef struct {
  int64_t first;
  int32_t frames;
  float power, recording_power; /* speech: of the piece, and of the recording that it was cut from */
  float noise_power;            /* pairs: of the piece's own noise */
} clip;

typedef struct {
  clip *items;
  int64_t count;
} clip_list;

typedef struct {
  clip_list speech, noise;
  clip_list generated; /* noise that is not the user's; there may be none */
  int64_t frames;      /* of speech */
} corpus_part;

typedef struct {
  backend_device *device;
  int rate, bins;
  spectra_store spectra;
  /* Pairs have no noise clips: a frame's noise, the noisy frame less the clean one, is this many frames on.
   */
  int64_t pair_offset;
  corpus_part train, valid; /* `valid` is empty with valid_split=0 */
  uint64_t fingerprint;
} corpus;

typedef struct {
  const char *clean, *noise, *noisy; /* folders; one of the last two is NULL */
  int rate;                          /* Hz */
  unsigned sound_flags;              /* sound_open's */
  bool augment;                      /* adds generated noise */
  double valid_split;
  uint64_t seed, split_seed;
  int64_t cache; /* the most bytes on the device; 0 for what fits */
} corpus_options;

/* Every rank holds the
 * whole corpus. Close it even on failure. Not collective. */
dt_status corpus_open(const corpus_options *options, backend_device *device, int threads, int node_ranks,
                      corpus **out);

void corpus_close(corpus *c); /* takes NULL */
