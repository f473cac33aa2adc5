#include "src/audio/waveform.h"

#include "base/memory.h"
#include "src/formats/media/sound.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

dt_status waveform_extend(waveform *wave, int64_t count) {
  if (!wave->samples || wave->count + count > wave->capacity) {
    int64_t capacity = wave->count + wave->count / 2 + count + 1;
    float *grown = reallocarray(wave->samples, (size_t)capacity, sizeof *grown);
    if (!grown) return DT_FAIL(DT_FAILED, "out of memory for %lld audio samples", (long long)capacity);
    wave->samples = grown;
    wave->capacity = capacity;
  }
  memset(wave->samples + wave->count, 0, (size_t)count * sizeof(float));
  wave->count += count;
  return DT_OK;
}

void waveform_drop(waveform *wave, int64_t count) {
  if (!count) return;
  wave->count -= count;
  memmove(wave->samples, wave->samples + count, (size_t)wave->count * sizeof(float));
}

double waveform_power(const float *samples, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += (double)samples[i] * samples[i];
  return count ? sum / (double)count : 0;
}

void waveform_free(waveform *wave) {
  free(wave->samples);
  *wave = (waveform){0};
}

dt_status resampler_create(int from_rate, int to_rate, resampler *out) {
  /* soxr's default fades from 91% of the lower rate's band, which would leave a spectrum's top bins empty. */
  soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  quality.passband_end = 0.98;
  soxr_error_t error = NULL;
  out->stream = soxr_create(from_rate, to_rate, 1, &error, NULL, &quality, NULL);
  out->ratio = (double)to_rate / from_rate;
  return error ? DT_FAIL(DT_BAD_INPUT, "cannot resample %d Hz to %d Hz: %s", from_rate, to_rate, error)
               : DT_OK;
}

dt_status resampler_push(resampler *r, const float *samples, int64_t count, waveform *to) {
  size_t left = (size_t)count, taken = 0, made = 0;
  do {
    size_t capacity = (size_t)((double)left * r->ratio) + 1024;
    int64_t start = to->count;
    DT_TRY(waveform_extend(to, (int64_t)capacity));
    soxr_error_t error = soxr_process(r->stream, samples, left, &taken, to->samples + start, capacity, &made);
    if (error) return DT_FAIL(DT_FAILED, "resampling failed: %s", error);
    to->count = start + (int64_t)made;
    if (samples) samples += taken;
    left -= taken;
  } while (left || made);
  return DT_OK;
}

void resampler_free(resampler *r) {
  soxr_delete(r->stream);
  r->stream = NULL;
}

dt_status waveform_resample(const waveform *from, int from_rate, int to_rate, waveform *to) {
  resampler r;
  DT_TRY(resampler_create(from_rate, to_rate, &r));
  dt_status status = from->count ? resampler_push(&r, from->samples, from->count, to) : DT_OK;
  if (status == DT_OK) status = resampler_push(&r, NULL, 0, to);
  resampler_free(&r);
  return status;
}

static void average_channels(float *samples, int64_t ticks, int channels) {
  for (int64_t t = 0; t < ticks; t++) {
    double sum = 0;
    for (int c = 0; c < channels; c++) sum += samples[t * channels + c];
    samples[t] = (float)(sum / channels);
  }
}

dt_status waveform_load(const char *path, unsigned flags, int *rate, waveform *wave, uint64_t *hash) {
  enum { BUFFER_TICKS = 16384 };
  sound_reader reader;
  DT_TRY(sound_open(path, flags, &reader));
  if (!*rate) *rate = reader.info.samplerate;
  resampler r = {0};
  float *buffer = NULL;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(buffer, (size_t)BUFFER_TICKS * (size_t)reader.info.channels));
  DT_TRY_GOTO(resampler_create(reader.info.samplerate, *rate, &r));
  for (int64_t ticks = 1; ticks;) {
    DT_TRY_GOTO(sound_read(&reader, buffer, BUFFER_TICKS, &ticks));
    average_channels(buffer, ticks, reader.info.channels);
    if (hash) *hash = XXH3_64bits_withSeed(buffer, (size_t)ticks * sizeof *buffer, *hash);
    DT_TRY_GOTO(resampler_push(&r, ticks ? buffer : NULL, ticks, wave));
  }
done:
  resampler_free(&r);
  free(buffer);
  sound_close(&reader);
  return status;
}
