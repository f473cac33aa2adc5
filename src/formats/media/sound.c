#include "src/formats/media/sound.h"

#include "base/integer.h"

#include <math.h>
#include <string.h>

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

static bool is_named_as_foreign_audio(const char *path) {
  static const char *const suffixes[] = {".m4a", ".m4b", ".mp4", ".aac", ".mov", ".3gp",  ".3ga",
                                         ".amr", ".awb", ".wma", ".mka", ".mkv", ".webm", ".weba",
                                         ".ac3", ".ape", ".wv",  ".wv1", ".wv2", ".shn",  ".spx",
                                         ".tta", ".dss", ".ds2", ".pcm", ".raw", ".g722"};
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++)
    if (file_has_suffix(path, suffixes[i])) return true;
  return false;
}

sound_verdict sound_identify(const char *path) {
  if (sound_has_known_suffix(path)) return SOUND_AUDIO;
  sound_reader reader;
  if (sound_open(path, 0, &reader) == DT_OK) {
    sound_close(&reader);
    return SOUND_AUDIO;
  }
  return reader.has_header || is_named_as_foreign_audio(path) ? SOUND_UNREADABLE : SOUND_OTHER;
}

/* Block codecs are not kept, since they would round the length up to a whole block. */
static bool type_is_kept(int type) {
  return (type >= SF_FORMAT_PCM_S8 && type <= SF_FORMAT_DOUBLE) || type == SF_FORMAT_ULAW ||
         type == SF_FORMAT_ALAW || type == SF_FORMAT_OPUS;
}

/* An ending is a poor guide to a container: TIMIT's SPHERE files end in .WAV. */
static const container *choose_container(const char *path, const char *like_path, const SF_INFO *like) {
  const container *named = container_of(path);
  if (!named || !like_path || !strrchr(like_path, '.') ||
      strcmp(strrchr(path, '.'), strrchr(like_path, '.')) != 0 ||
      !((named->format ^ like->format) & SF_FORMAT_TYPEMASK))
    return named;
  for (size_t i = 0; i < sizeof containers / sizeof *containers; i++)
    if (!((containers[i].format ^ like->format) & SF_FORMAT_TYPEMASK)) return &containers[i];
  return named;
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

dt_status sound_create(const char *path, const char *like_path, const SF_INFO *like, sound_writer *writer) {
  const container *chosen = choose_container(path, like_path, like);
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
