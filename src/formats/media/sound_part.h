/* Where the audio in a file really is, whatever its header says.
 *
 * libsndfile trusts headers. But a writer to a pipe cannot go back to fill in a length, a recorder that dies
 * leaves an old one, and `cat` leaves a header for each file that it joined. So a file is a sequence of
 * *parts*, each a header and its audio, which libsndfile sees one at a time with the length put right. */
#pragma once

#include "base/file.h"

typedef struct {
  int64_t start, end; /* in bytes */
  int64_t promised;   /* the ticks that the header announces, where only decoding can check them; or 0 */
  const char *fault;  /* what to tell the user after the file's name; NULL for a part that is whole */
  int64_t patch_at;   /* `patch` stands in for the file's bytes from here on */
  int patch_bytes;
  uint8_t patch[8];
} sound_part;

extern const char sound_part_cut_off[]; /* a `fault` */

/* False if no WAV, RF64, W64, AIFF, CAF, AU, SPHERE, FLAC or Ogg header is at `start`. */
bool sound_part_find(const file_reader *file, int64_t start, sound_part *part);

/* Reads bytes that lie within the part, from an offset within it. */
dt_status sound_part_read(const file_reader *file, const sound_part *part, int64_t offset, void *to,
                          int64_t bytes);
