/* Audio files, through libsndfile. Samples are floats with full scale at 1, and channels are interleaved.
 * A *tick* is one sample of every channel. */
#pragma once

#include "base/file.h"

#include <sndfile.h>

typedef struct {
  const char *path; /* the caller's */
  SNDFILE *file;
  SF_INFO info; /* `frames`, the length in ticks, is only an estimate for some compressed files */
} sound_reader;

dt_status sound_open(const char *path, sound_reader *reader);

/* Reads up to `capacity` ticks; none means the end. Damage, or a value that is not finite, is refused. */
dt_status sound_read(sound_reader *reader, float *samples, int64_t capacity, int64_t *ticks);

void sound_close(sound_reader *reader);

/* Whether the name ends as that of an audio file does, in any letter case. */
bool sound_has_known_suffix(const char *path);

/* Whether the content is audio, whatever the name. */
bool sound_is_readable(const char *path);

typedef struct {
  file_writer output;
  SNDFILE *file;
  SF_INFO info;
} sound_writer;

/* Starts a file with the rate and channels of `like`. The name's ending chooses the container. The sample
 * type is that of `like` where the container has it, and else the container's usual one. */
dt_status sound_create(const char *path, const SF_INFO *like, sound_writer *writer);

/* Leaves `samples` as the file has them: clipped to full scale unless it holds floats, and rounded if to 16
 * bits. */
dt_status sound_write(sound_writer *writer, float *samples, int64_t ticks);

/* Ends a created writer. The file is published only if `status` is DT_OK. Returns the first failure. */
dt_status sound_finish(sound_writer *writer, dt_status status);
