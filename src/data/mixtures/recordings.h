/* The usable recordings of a folder, or the pairs of two folders. A survey reads each one through and keeps
 * only its measures, so that a collection never has to fit in host memory. */
#pragma once

#include "src/audio/alignment.h"
#include "src/audio/folder.h"

typedef struct {
  const folder_entry *file;
  const folder_entry *noisy; /* in a pair, `file` with noise */
  int64_t samples;           /* at the collection's rate; in a pair, of the shorter one */
  double power;              /* the mean square of `file` */
  alignment alignment;       /* of `noisy` */
  uint64_t hash;
} recording;

typedef struct recordings {
  folder files, noisy_files;
  recording *items;
  int64_t count; /* at least one */
  int rate;
  unsigned flags; /* sound_open's */
  uint64_t hash;  /* of the samples, in order */
} recordings;

/* Warns of each recording that is unreadable, silent, under 0.1 s or without its partner, and of pairs that
 * do not fit. Logs the counts under the name `key`. `noisy_path` is NULL unless pairs are wanted. Free the
 * result even on failure. */
dt_status recordings_survey(const char *key, const char *path, const char *noisy_path, int rate,
                            unsigned flags, int threads, recordings *out);

/* The samples of `item->file` or `item->noisy`, as many as the survey counted. Any thread. */
dt_status recordings_load(const recordings *all, const recording *item, const folder_entry *file,
                          waveform *wave);

void recordings_free(recordings *all);
