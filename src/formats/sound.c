#include "src/formats/sound.h"

#include "base/integer.h"

#include <math.h>

typedef struct {
  const char *suffix;
  int format; /* the container and its usual sample type */
} container;

static const container containers[] = {
    {".wav", SF_FORMAT_WAV | SF_FORMAT_PCM_16},
    {".wave", SF_FORMAT_WAV | SF_FORMAT_PCM_16},
    {".flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16},
    {".ogg", SF_FORMAT_OGG | SF_FORMAT_VORBIS},
    {".oga", SF_FORMAT_OGG | SF_FORMAT_VORBIS},
    {".opus", SF_FORMAT_OGG | SF_FORMAT_OPUS},
    {".sph", SF_FORMAT_NIST | SF_FORMAT_PCM_16},
    {".nist", SF_FORMAT_NIST | SF_FORMAT_PCM_16},
    {".aif", SF_FORMAT_AIFF | SF_FORMAT_PCM_16},
    {".aiff", SF_FORMAT_AIFF | SF_FORMAT_PCM_16},
    {".au", SF_FORMAT_AU | SF_FORMAT_PCM_16},
    {".caf", SF_FORMAT_CAF | SF_FORMAT_PCM_16},
    {".w64", SF_FORMAT_W64 | SF_FORMAT_PCM_16},
    {".rf64", SF_FORMAT_RF64 | SF_FORMAT_PCM_16},
    {".mp3", SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III},
};

static const container *container_of(const char *path) {
  for (size_t i = 0; i < sizeof containers / sizeof *containers; i++)
    if (file_has_suffix(path, containers[i].suffix)) return &containers[i];
  return NULL;
}

bool sound_has_known_suffix(const char *path) { return container_of(path) != NULL; }

bool sound_is_readable(const char *path) {
  sound_reader reader;
  bool readable = sound_open(path, &reader) == DT_OK;
  sound_close(&reader);
  return readable;
}

dt_status sound_open(const char *path, sound_reader *reader) {
  *reader = (sound_reader){.path = path};
  /* This has the better words for a file that is missing, and does not wait on a pipe. */
  file_reader plain = {0};
  dt_status status = file_open(path, &plain);
  file_close(&plain);
  DT_TRY(status);
  reader->file = sf_open(path, SFM_READ, &reader->info);
  if (!reader->file)
    return DT_FAIL(DT_BAD_INPUT, "%s cannot be read as audio: %s Save it again as WAV or FLAC.", path,
                   sf_strerror(NULL));
  return DT_OK;
}

dt_status sound_read(sound_reader *reader, float *samples, int64_t capacity, int64_t *ticks) {
  /* Far beyond floats saved on the 32-bit integer scale, and far below what overflows a power spectrum. */
  const float largest = 1e10f;
  *ticks = sf_readf_float(reader->file, samples, capacity);
  if (sf_error(reader->file) != SF_ERR_NO_ERROR)
    return DT_FAIL(DT_BAD_INPUT, "%s is damaged or cut off (%s). Copy it again.", reader->path,
                   sf_strerror(reader->file));
  for (int64_t i = 0; i < *ticks * reader->info.channels; i++)
    if (!(fabsf(samples[i]) < largest))
      return DT_FAIL(DT_BAD_INPUT, "%s holds the sample value %g. Save it again from its source.",
                     reader->path, (double)samples[i]);
  return DT_OK;
}

void sound_close(sound_reader *reader) {
  if (reader->file) sf_close(reader->file);
  reader->file = NULL;
}

/* Block codecs are not kept, since they would round the length up to a whole block. */
static bool type_is_kept(int type) {
  return (type >= SF_FORMAT_PCM_S8 && type <= SF_FORMAT_DOUBLE) || type == SF_FORMAT_ULAW ||
         type == SF_FORMAT_ALAW || type == SF_FORMAT_OPUS;
}

static SF_INFO choose_format(const container *chosen, const SF_INFO *like) {
  int kind = chosen->format & SF_FORMAT_TYPEMASK, type = like->format & SF_FORMAT_SUBMASK;
  /* WAV's sizes have 32 bits; RF64 is WAV with 64. */
  if (kind == SF_FORMAT_WAV && (like->format & SF_FORMAT_TYPEMASK) == SF_FORMAT_RF64) kind = SF_FORMAT_RF64;
  SF_INFO info = {.samplerate = like->samplerate, .channels = like->channels, .format = kind | type};
  if (!type_is_kept(type) || !sf_format_check(&info))
    info.format = kind | (chosen->format & SF_FORMAT_SUBMASK);
  return info;
}

dt_status sound_create(const char *path, const SF_INFO *like, sound_writer *writer) {
  const container *chosen = container_of(path);
  if (!chosen)
    return DT_FAIL(DT_BAD_INPUT, "%s does not name an audio format. End it in .wav, .flac, .ogg or .mp3.",
                   path);
  *writer = (sound_writer){.info = choose_format(chosen, like)};
  DT_TRY(file_create(path, &writer->output));
  writer->file = sf_open_fd(fileno(writer->output.stream), SFM_WRITE, &writer->info, SF_FALSE);
  if (!writer->file)
    return file_finish(&writer->output,
                       DT_FAIL(DT_BAD_INPUT,
                               "%s cannot be written with %d channels at %d Hz: %s Try a .wav file.", path,
                               like->channels, like->samplerate, sf_strerror(NULL)));
  /* With clipping on, writing scales by 32768 as reading does. A peak chunk would hold the time of day. */
  sf_command(writer->file, SFC_SET_CLIPPING, NULL, SF_TRUE);
  sf_command(writer->file, SFC_SET_ADD_PEAK_CHUNK, NULL, SF_FALSE);
  return DT_OK;
}

/* libsndfile's own clipping leaves out the companded types, and rounds 16-bit samples down. */
static void fit_samples(int type, float *samples, int64_t count) {
  if (type == SF_FORMAT_FLOAT || type == SF_FORMAT_DOUBLE) return;
  for (int64_t i = 0; i < count; i++) {
    float level = fminf(fmaxf(samples[i] * 32768, -32768), 32767);
    samples[i] = (type == SF_FORMAT_PCM_16 ? rintf(level) : level) / 32768;
  }
}

dt_status sound_write(sound_writer *writer, float *samples, int64_t ticks) {
  enum { BLOCK = 4096 }; /* the Vorbis encoder puts a whole write on the stack */
  int channels = writer->info.channels;
  fit_samples(writer->info.format & SF_FORMAT_SUBMASK, samples, ticks * channels);
  for (int64_t at = 0; at < ticks; at += BLOCK) {
    int64_t count = min64(ticks - at, BLOCK);
    if (sf_writef_float(writer->file, samples + at * channels, count) != count)
      return DT_FAIL(DT_FAILED, "cannot write %s: %s", writer->output.path, sf_strerror(writer->file));
  }
  return DT_OK;
}

dt_status sound_finish(sound_writer *writer, dt_status status) {
  int error = sf_close(writer->file);
  if (status == DT_OK && error != SF_ERR_NO_ERROR)
    status = DT_FAIL(DT_FAILED, "cannot write %s: %s", writer->output.path, sf_error_number(error));
  return file_finish(&writer->output, status);
}
