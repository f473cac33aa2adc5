/* libsndfile decodes a file part by part (sound_part.h). MPEG audio goes to mpg123 itself, since libsndfile
 * stops at a length that it estimates from the first frame. */
#include "base/integer.h"
#include "base/log.h"
#include "src/formats/media/sound.h"

#include <math.h>
#include <mpg123.h>

/* ---- The part in hand, as a file for libsndfile ---- */

static sf_count_t part_length(void *context) {
  const sound_reader *reader = context;
  return reader->part.end - reader->part.start;
}

static sf_count_t part_tell(void *reader) { return ((sound_reader *)reader)->position; }

static sf_count_t part_seek(sf_count_t offset, int whence, void *context) {
  sound_reader *reader = context;
  int64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? reader->position : part_length(reader), to;
  if (__builtin_add_overflow(from, offset, &to) || to < 0) return -1;
  return reader->position = to;
}

static sf_count_t part_read(void *to, sf_count_t bytes, void *context) {
  sound_reader *reader = context;
  bytes = min64(bytes, part_length(reader) - reader->position);
  if (bytes <= 0 || reader->input_status != DT_OK) return 0;
  reader->input_status = sound_part_read(&reader->input, &reader->part, reader->position, to, bytes);
  reader->position += bytes;
  return reader->input_status == DT_OK ? bytes : 0;
}

static void open_part(sound_reader *reader, SF_INFO *info) {
  SF_VIRTUAL_IO access = {
      .get_filelen = part_length, .seek = part_seek, .read = part_read, .tell = part_tell};
  reader->position = reader->part_ticks = 0;
  reader->file = sf_open_virtual(&access, SFM_READ, info, reader);
}

/* ---- Ends ---- */

static void report_part(sound_reader *reader) {
  const char *fault = reader->part_ticks < reader->part.promised ? sound_part_cut_off : reader->part.fault;
  if (fault && !(reader->flags & SOUND_QUIET) && fault != reader->reported)
    log_warning("%s %s.", reader->path, fault);
  if (fault) reader->reported = fault;
}

/* Ends the reading at a part that has another form, or with a `rate` of 0 cannot be read. */
static void leave_rest(sound_reader *reader, long rate, int channels) {
  double seconds = (double)reader->ticks / reader->info.samplerate;
  reader->ended = true;
  if (reader->flags & SOUND_QUIET) return;
  if (!rate)
    log_warning("%s is several files joined, and is read only up to %.2f s, where a damaged one starts.",
                reader->path, seconds);
  else
    log_warning("%s is several files joined, and is read only up to %.2f s, where it changes to %d channel%s "
                "at %ld Hz. Join them with sox or ffmpeg instead.",
                reader->path, seconds, channels, channels == 1 ? "" : "s", rate);
}

static bool has_form(const sound_reader *reader, long rate, int channels) {
  return rate == reader->info.samplerate && channels == reader->info.channels;
}

static dt_status fail_as_damaged(const sound_reader *reader, const char *cause) {
  return DT_FAIL(DT_BAD_INPUT, "%s is damaged or cut off (%s). Copy it again.", reader->path, cause);
}

/* ---- Decoders. Each reads some ticks, or moves on. ---- */

static dt_status decode_part(sound_reader *reader, float *samples, int64_t capacity, int64_t *ticks) {
  int64_t promised = reader->part.promised, owed = promised > 0 ? promised - reader->part_ticks : 0;
  *ticks = sf_readf_float(reader->file, samples, owed > 0 ? min64(owed, capacity) : capacity);
  DT_TRY(reader->input_status);
  reader->part_ticks += *ticks;
  reader->ticks += *ticks;
  /* What fails to decode after all that was promised is a tag, and at the part's end half a frame. */
  if (sf_error(reader->file) != SF_ERR_NO_ERROR && (promised <= 0 || owed > 0)) {
    if (reader->position < part_length(reader)) return fail_as_damaged(reader, sf_strerror(reader->file));
    reader->part.fault = sound_part_cut_off;
  }
  if (*ticks) return DT_OK;

  report_part(reader);
  reader->ended = !sound_part_find(&reader->input, reader->part.end, &reader->part);
  if (reader->ended) return DT_OK;
  SF_INFO next = {0};
  sf_close(reader->file);
  open_part(reader, &next);
  if (!reader->file) next.samplerate = 0;
  if (!has_form(reader, next.samplerate, next.channels)) leave_rest(reader, next.samplerate, next.channels);
  return DT_OK;
}

static dt_status open_mpeg(sound_reader *reader) {
  mpg123_handle *mpeg = reader->mpeg = mpg123_new(NULL, NULL);
  if (!mpeg) return DT_FAIL(DT_FAILED, "out of memory while opening %s", reader->path);
  mpg123_param(mpeg, MPG123_FLAGS, MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT, 0);
  mpg123_param(mpeg, MPG123_RESYNC_LIMIT, -1, 0); /* tags between joined files may be of any size */
  if (mpg123_open_fd(mpeg, reader->input.descriptor) != MPG123_OK)
    return fail_as_damaged(reader, mpg123_strerror(mpeg));
  /* With no file size to estimate from, the length is that of the Xing frame, or an error. */
  mpg123_set_filesize(mpeg, -1);
  reader->part.promised = mpg123_length(mpeg);
  return DT_OK;
}

static dt_status decode_mpeg(sound_reader *reader, float *samples, int64_t capacity, int64_t *ticks) {
  size_t tick_bytes = (size_t)reader->info.channels * sizeof *samples, bytes = 0;
  int result = mpg123_read(reader->mpeg, (unsigned char *)samples, (size_t)capacity * tick_bytes, &bytes);
  *ticks = (int64_t)(bytes / tick_bytes);
  reader->part_ticks += *ticks;
  reader->ticks += *ticks;
  if (result == MPG123_NEW_FORMAT) {
    long rate = 0;
    int channels = 0;
    mpg123_getformat(reader->mpeg, &rate, &channels, NULL);
    if (!has_form(reader, rate, channels)) leave_rest(reader, rate, channels);
  } else if (result != MPG123_OK) {
    if (result != MPG123_DONE) reader->part.fault = sound_part_cut_off;
    report_part(reader);
    reader->ended = true;
  }
  return DT_OK;
}

/* ---- The reader ---- */

static dt_status open_decoder(sound_reader *reader) {
  bool trusts = reader->flags & SOUND_TRUST_HEADER;
  reader->part.end = reader->input.bytes;
  reader->has_header = !trusts && sound_part_find(&reader->input, 0, &reader->part);
  if (reader->has_header)
    open_part(reader, &reader->info);
  else /* by its path, as libsndfile knows headerless files by their endings */
    reader->file = sf_open(reader->path, SFM_READ, &reader->info);
  DT_TRY(reader->input_status);
  if (!reader->file)
    return DT_FAIL(DT_BAD_INPUT, "%s cannot be read as audio: %s Save it again as WAV or FLAC.", reader->path,
                   sf_strerror(NULL));
  return !trusts && (reader->info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG ? open_mpeg(reader) : DT_OK;
}

dt_status sound_open(const char *path, unsigned flags, sound_reader *reader) {
  *reader = (sound_reader){.path = path, .flags = flags};
  dt_status status = file_open(path, &reader->input);
  if (status == DT_OK) status = open_decoder(reader);
  if (status != DT_OK) sound_close(reader);
  return status;
}

dt_status sound_read(sound_reader *reader, float *samples, int64_t capacity, int64_t *ticks) {
  /* Far beyond floats saved on the 32-bit integer scale, and far below what overflows a power spectrum. */
  const float largest = 1e10f;
  int channels = reader->info.channels;
  for (*ticks = 0; *ticks < capacity && !reader->ended;) {
    int64_t count = 0;
    DT_TRY((reader->mpeg ? decode_mpeg : decode_part)(reader, samples + *ticks * channels, capacity - *ticks,
                                                      &count));
    *ticks += count;
  }
  for (int64_t i = 0; i < *ticks * channels; i++)
    if (!(fabsf(samples[i]) < largest))
      return DT_FAIL(DT_BAD_INPUT, "%s holds the sample value %g. Save it again from its source.",
                     reader->path, (double)samples[i]);
  return DT_OK;
}

void sound_close(sound_reader *reader) {
  if (reader->file) sf_close(reader->file);
  mpg123_delete(reader->mpeg);
  file_close(&reader->input);
  reader->file = NULL;
  reader->mpeg = NULL;
}
