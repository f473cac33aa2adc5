/* Overlap-add convolution. A response is far too long for stft.h's GEMMs, so this has a radix-2 FFT. A
 * convolution needs no order in its spectra: the forward transform leaves them bit-reversed, and the inverse
 * takes them so. */
#include "src/audio/reverb.h"

#include "base/integer.h"
#include "base/memory.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

/* `turns` holds exp(-2 pi i k / points). */
static void transform(float complex *x, const float complex *turns, int64_t points) {
  for (int64_t half = points / 2, step = 1; half > 0; half /= 2, step *= 2)
    for (float complex *low = x; low < x + points; low += 2 * half)
      for (int64_t k = 0; k < half; k++) {
        float complex difference = low[k] - low[k + half];
        low[k] += low[k + half];
        low[k + half] = difference * turns[k * step];
      }
}

/* Times `points`. */
static void transform_back(float complex *x, const float complex *turns, int64_t points) {
  for (int64_t half = 1, step = points / 2; half < points; half *= 2, step /= 2)
    for (float complex *low = x; low < x + points; low += 2 * half)
      for (int64_t k = 0; k < half; k++) {
        float complex turned = low[k + half] * conjf(turns[k * step]);
        low[k + half] = low[k] - turned;
        low[k] += turned;
      }
}

static int64_t find_peak(const waveform *wave) {
  int64_t peak = 0;
  for (int64_t i = 1; i < wave->count; i++)
    if (fabsf(wave->samples[i]) > fabsf(wave->samples[peak])) peak = i;
  return peak;
}

dt_status reverb_apply(const waveform *dry, const waveform *response, waveform *wet) {
  int64_t points = 1024, peak = find_peak(response);
  while (points < 2 * response->count) points *= 2;
  float complex *room;
  DT_TRY(waveform_extend(wet, dry->count));
  DT_TRY(DT_NEW(room, (size_t)(2 * points + points / 2)));
  float complex *block = room + points, *turns = block + points;
  for (int64_t k = 0; k < points / 2; k++) turns[k] = cexpf(-2 * (float)M_PI * I * (float)k / (float)points);
  for (int64_t i = 0; i < response->count; i++) room[i] = response->samples[i] / response->samples[peak];
  transform(room, turns, points);

  for (int64_t first = 0, length = points - response->count; first < dry->count; first += length) {
    for (int64_t i = 0; i < points; i++)
      block[i] = i < min64(length, dry->count - first) ? dry->samples[first + i] : 0;
    transform(block, turns, points);
    for (int64_t i = 0; i < points; i++) block[i] *= room[i];
    transform_back(block, turns, points);
    for (int64_t i = max64(peak - first, 0); i < min64(points, dry->count + peak - first); i++)
      wet->samples[first + i - peak] += crealf(block[i]);
  }
  free(room);
  double gain = sqrt(waveform_power(dry->samples, dry->count) / waveform_power(wet->samples, wet->count));
  for (int64_t i = 0; i < wet->count; i++) wet->samples[i] *= (float)gain;
  return DT_OK;
}
