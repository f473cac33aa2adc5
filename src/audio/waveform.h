/* One channel of samples, with full scale at 1: a growing array, changing its rate, and loading it. */
#pragma once

#include "base/error.h"

#include <soxr.h>
#include <stdbool.h>
#include <stdint.h>

/* All zero is an empty waveform. */
typedef struct {
  float *samples;
  int64_t count, capacity;
} waveform;

/* Lengthens it by `count` zeros. */
dt_status waveform_extend(waveform *wave, int64_t count);

/* Removes the first `count` samples. */
void waveform_drop(waveform *wave, int64_t count);

/* The mean square of `count` samples; 0 of none. */
double waveform_power(const float *samples, int64_t count);

void waveform_free(waveform *wave);

/* Whether two lengths may be those of one recording. Codecs and editors add up to a tenth of a second. */
static inline bool waveform_lengths_agree(int64_t first, int64_t second, int rate) {
  return first - second <= rate / 10 && second - first <= rate / 10;
}

/* A change of rate, fed piece by piece. It adds no delay, and between equal rates it changes nothing. */
typedef struct {
  soxr_t stream;
  double ratio; /* output samples for each input sample */
} resampler;

dt_status resampler_create(int from_rate, int to_rate, resampler *out);

/* Appends to `to` whatever `count` more samples complete. NULL `samples` end the stream. */
dt_status resampler_push(resampler *r, const float *samples, int64_t count, waveform *to);

void resampler_free(resampler *r);

/* Appends the whole of `from` to `to`, at another rate. */
dt_status waveform_resample(const waveform *from, int from_rate, int to_rate, waveform *to);

/* Reads the mean of a file's channels into an empty waveform, at `*rate`; a rate of 0 becomes the file's.
 * `flags` are sound_open's. Unless it is NULL, `*hash` takes in the samples as they are stored. Free the
 * waveform even on failure. */
dt_status waveform_load(const char *path, unsigned flags, int *rate, waveform *wave, uint64_t *hash);
