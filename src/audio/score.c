#include "src/audio/score.h"

#include "base/memory.h"
#include "src/audio/stft.h"

#include <stdlib.h>

/* A ratio of energies in dB, held within limits. No signal gives the lower one. */
static double decibels_within(double signal, double error, double least, double most) {
  return signal > 0 ? fmin(fmax(10 * log10(signal / error), least), most) : least;
}

/* The energy of test - scale * clean. */
static double error_energy(const float *clean, const float *test, int64_t count, double scale) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += (test[i] - scale * clean[i]) * (test[i] - scale * clean[i]);
  return sum;
}

/* Le Roux, Wisdom, Erdogan and Hershey, 2019. */
static double si_sdr(const float *clean, const float *test, int64_t count) {
  double energy = waveform_power(clean, count) * (double)count, product = 0;
  for (int64_t i = 0; i < count; i++) product += (double)clean[i] * test[i];
  double scale = product / energy;
  return decibels_within(scale * scale * energy, error_energy(clean, test, count, scale), -100, 100);
}

static double segmental_snr(const float *clean, const float *test, int64_t frames, int64_t hop) {
  double sum = 0;
  for (int64_t t = 0; t < frames; t++, clean += hop, test += hop) {
    double signal = waveform_power(clean, 2 * hop) * 2 * (double)hop,
           error = error_energy(clean, test, 2 * hop, 1);
    sum += error > 0 ? decibels_within(signal, error, -10, 35) : 35;
  }
  return sum / (double)frames;
}

/* Powers count from 50 dB below the clean recording's strongest cell, so that what no one hears is not
 * scored. */
static double spectral_distance(const phasor *clean, const phasor *test, int64_t frames, int bins) {
  double least = 0, sum = 0;
  for (int64_t i = 0; i < frames * bins; i++) least = fmax(least, 1e-5 * phasor_power(clean[i]));
  if (least == 0) least = 1;
  for (int64_t t = 0; t < frames; t++) {
    double squares = 0;
    for (int64_t i = t * bins; i < (t + 1) * bins; i++) {
      double gap = 10 * log10(fmax(phasor_power(clean[i]), least) / fmax(phasor_power(test[i]), least));
      squares += gap * gap;
    }
    sum += sqrt(squares / bins);
  }
  return sum / (double)frames;
}

dt_status score_waveforms(const waveform *clean, const waveform *test, int rate, scores *result) {
  stft transform;
  phasor *spectra = NULL;
  dt_status status;
  DT_TRY_GOTO(stft_create(rate, &transform));
  int64_t frames = stft_frames(&transform, clean->count), cells = frames * transform.bins;
  DT_TRY_GOTO(DT_NEW(spectra, 2 * (size_t)cells));
  stft_analyse(&transform, clean->samples, frames, spectra);
  stft_analyse(&transform, test->samples, frames, spectra + cells);
  result->lsd = spectral_distance(spectra, spectra + cells, frames, transform.bins);
  result->seg_snr = segmental_snr(clean->samples, test->samples, frames, transform.hop);
  result->si_sdr = si_sdr(clean->samples, test->samples, clean->count);
  status = score_stoi(clean, test, rate, &result->stoi);
done:
  free(spectra);
  stft_free(&transform);
  return status;
}
