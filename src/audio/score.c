#include "src/audio/score.h"

#include "base/integer.h"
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

static dt_status score_waveforms(const waveform *clean, const waveform *test, int rate, scores *result) {
  stft transform;
  phasor *spectra = NULL;
  dt_status status;
  DT_TRY_GOTO(stft_create(rate, &transform));
  int64_t frames = stft_frames(&transform, clean->count), cells = frames * transform.bins;
  DT_TRY_GOTO(DT_NEW(spectra, 2 * (size_t)cells));
  DT_TRY_GOTO(stft_analyse(&transform, clean->samples, frames, spectra));
  DT_TRY_GOTO(stft_analyse(&transform, test->samples, frames, spectra + cells));
  result->lsd = spectral_distance(spectra, spectra + cells, frames, transform.bins);
  result->seg_snr = segmental_snr(clean->samples, test->samples, frames, transform.hop);
  result->si_sdr = si_sdr(clean->samples, test->samples, clean->count);
  status = score_stoi(clean, test, rate, &result->stoi);
done:
  free(spectra);
  stft_free(&transform);
  return status;
}

static dt_status load_pair(const char *clean_path, const char *test_path, int *rate, waveform *clean,
                           waveform *test) {
  DT_TRY(waveform_load(clean_path, rate, clean, NULL));
  if (*rate < 1000 || *rate > 192000)
    return DT_FAIL(DT_BAD_INPUT, "%s has a rate of %d Hz. Save it at one from 1 to 192 kHz.", clean_path,
                   *rate);
  DT_TRY(waveform_load(test_path, rate, test, NULL));
  if (!waveform_lengths_agree(clean->count, test->count, *rate))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s lasts %.2f s but %s lasts %.2f s. Score a recording against its own clean version.",
                   clean_path, (double)clean->count / *rate, test_path, (double)test->count / *rate);
  clean->count = test->count = min64(clean->count, test->count);
  if (clean->count < 2 * (int64_t)stft_hop(*rate) || waveform_power(clean->samples, clean->count) == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is silent or under 32 ms, so nothing can be scored against it. Leave it out.",
                   clean_path);
  return DT_OK;
}

dt_status score_files(const char *clean_path, const char *test_path, scores *result) {
  waveform clean = {0}, test = {0};
  int rate = 0;
  dt_status status = load_pair(clean_path, test_path, &rate, &clean, &test);
  if (status == DT_OK) status = score_waveforms(&clean, &test, rate, result);
  waveform_free(&clean);
  waveform_free(&test);
  return status;
}
