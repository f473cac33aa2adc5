/* Overlap-add convolution. */
#include "src/audio/reverb.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/audio/fft.h"

#include <math.h>
#include <stdlib.h>

static int64_t find_peak(const waveform *wave) {
  int64_t peak = 0;
  for (int64_t i = 1; i < wave->count; i++)
    if (fabsf(wave->samples[i]) > fabsf(wave->samples[peak])) peak = i;
  return peak;
}

/* Adds the result, at no particular level. `room` has three times the transform's points, all zero. */
static void convolve(const fft *transform, const waveform *dry, const waveform *response,
                     double complex *room, waveform *wet) {
  int64_t points = transform->points, peak = find_peak(response);
  double complex *block = room + points, *spectrum = block + points;
  for (int64_t i = 0; i < response->count; i++) block[i] = response->samples[i] / response->samples[peak];
  fft_run(transform, points, block, room);
  for (int64_t first = 0, length = points - response->count; first < dry->count; first += length) {
    for (int64_t i = 0; i < points; i++)
      block[i] = i < min64(length, dry->count - first) ? dry->samples[first + i] : 0;
    fft_run(transform, points, block, spectrum);
    for (int64_t i = 0; i < points; i++) spectrum[i] = conj(fft_times(spectrum[i], room[i]));
    fft_run(transform, points, spectrum, block);
    for (int64_t i = max64(peak - first, 0); i < min64(points, dry->count + peak - first); i++)
      wet->samples[first + i - peak] += (float)creal(block[i]);
  }
}

dt_status reverb_apply(const waveform *dry, const waveform *response, waveform *wet) {
  int64_t points = 1024;
  while (points < 2 * response->count) points *= 2;
  fft transform = {0};
  double complex *room = NULL;
  dt_status status;
  DT_TRY_GOTO(waveform_extend(wet, dry->count));
  DT_TRY_GOTO(fft_create(points, &transform));
  DT_TRY_GOTO(DT_NEW(room, 3 * (size_t)points));
  convolve(&transform, dry, response, room, wet);
  double gain = sqrt(waveform_power(dry->samples, dry->count) / waveform_power(wet->samples, wet->count));
  for (int64_t i = 0; i < wet->count; i++) wet->samples[i] *= (float)gain;
done:
  free(room);
  fft_free(&transform);
  return status;
}
