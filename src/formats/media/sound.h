/* Audio files, through libsndfile. Samples are floats with full scale at 1, and channels are interleaved.
 * A *tick* is one sample of every channel. */
#pragma once

#include "src/formats/media/sound_part.h"

#include <sndfile.h>

typedef enum {
  SOUND_QUIET = 1 << 0,        /* no warnings, for a file that has been read before */
  SOUND_TRUST_HEADER = 1 << 1, /* only what libsndfile finds by itself */
} sound_flag;

/* It must not move while it is open. */
typedef struct {
  const char *path; /* the caller's */
  SF_INFO info;     /* `frames` is not to be trusted */
  unsigned flags;   /* sound_flag bits */
  bool has_header;  /* that sound_part_find knows; set on failure too */
  int64_t ticks;    /* read so far */

  file_reader input;
  dt_status input_status;
  sound_part part;
  int64_t position, part_ticks; /* within the part: in bytes, and the ticks read */
  SNDFILE *file;
  struct mpg123_handle_struct *mpeg; /* if set, it decodes in place of `file` */
  const char *reported;              /* the last fault */
  bool ended;
} sound_reader;

dt_status sound_open(const char *path, unsigned flags, sound_reader *reader);

/* Reads `capacity` ticks, or all that are left. Audio that is missing or left out is a warning. What cannot
 * be decoded, or a value that is not finite, is refused. */
dt_status sound_read(sound_reader *reader, float *samples, int64_t capacity, int64_t *ticks);

void sound_close(sound_reader *reader);

/* Whether the name ends as that of an audio file does, in any letter case. */
bool sound_has_known_suffix(const char *path);

typedef enum {
  SOUND_AUDIO,      /* by its name or by its content */
  SOUND_UNREADABLE, /* a recording in a form that there is no decoder for, such as .m4a */
  SOUND_OTHER,
} sound_verdict;

sound_verdict sound_identify(const char *path);

typedef struct {
  file_writer output;
  SNDFILE *file;
  SF_INFO info;
} sound_writer;

/* Starts a file with the rate and channels of `like`, which describes the file `like_path` unless that is
 * NULL. The name's ending chooses the container, but the very ending of `like_path` keeps that file's. The
 * sample type is that of `like` where the container has it, and else the container's usual one. */
dt_status sound_create(const char *path, const char *like_path, const SF_INFO *like, sound_writer *writer);

/* Leaves `samples` as the file has them: clipped to full scale unless it holds floats, and rounded if to 16
 * bits. */
dt_status sound_write(sound_writer *writer, float *samples, int64_t ticks);

/* Ends a created writer. The file is published only if `status` is DT_OK. Returns the first failure. */
dt_status sound_finish(sound_writer *writer, dt_status status);
