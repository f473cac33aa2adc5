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

double score_si_sdr(const float *clean, const float *test, int64_t count) {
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

/* A recording at the rate that it is stored at. */
typedef struct {
  const char *path;
  waveform wave;
  int rate;
} take;

/* The distance is a mean over bins, so empty ones above the speech would dilute it. It covers the band that
 * both files have, up to 8 kHz, and so does not depend on the rate at which either was saved. */
static dt_status score_spectra(const take *clean, const take *test, double *lsd) {
  int rate = (int)min64(min64(clean->rate, test->rate), 16000);
  waveform first = {0}, second = {0};
  stft transform;
  phasor *spectra = NULL;
  dt_status status;
  DT_TRY_GOTO(stft_create(rate, &transform));
  DT_TRY_GOTO(waveform_resample(&clean->wave, clean->rate, rate, &first));
  DT_TRY_GOTO(waveform_resample(&test->wave, test->rate, rate, &second));
  int64_t frames = max64(stft_frames(&transform, min64(first.count, second.count)), 1);
  int64_t cells = frames * transform.bins;
  /* Resampling may have rounded a single frame down. */
  DT_TRY_GOTO(waveform_extend(&first, 2 * (int64_t)transform.hop));
  DT_TRY_GOTO(waveform_extend(&second, 2 * (int64_t)transform.hop));
  DT_TRY_GOTO(DT_NEW(spectra, 2 * (size_t)cells));
  stft_analyse(&transform, first.samples, frames, spectra);
  stft_analyse(&transform, second.samples, frames, spectra + cells);
  *lsd = spectral_distance(spectra, spectra + cells, frames, transform.bins);
done:
  free(spectra);
  stft_free(&transform);
  waveform_free(&first);
  waveform_free(&second);
  return status;
}

/* `resampled` is the test at the clean one's rate. */
static dt_status score_samples(const take *clean, const char *test_path, const waveform *resampled,
                               scores *result) {
  waveform reference = clean->wave, test = *resampled;
  int rate = result->rate = clean->rate, hop = stft_hop(rate);
  if (!waveform_lengths_agree(reference.count, test.count, rate))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s lasts %.2f s but %s lasts %.2f s. Score a recording against its own clean version.",
                   clean->path, (double)reference.count / rate, test_path, (double)test.count / rate);
  int64_t count = reference.count = test.count = min64(reference.count, test.count);
  if (count < 2 * (int64_t)hop || waveform_power(reference.samples, count) == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is silent or under 32 ms, so nothing can be scored against it. Leave it out.",
                   clean->path);
  result->seg_snr = segmental_snr(reference.samples, test.samples, count / hop - 1, hop);
  result->si_sdr = score_si_sdr(reference.samples, test.samples, count);
  result->alignment = alignment_measure(&reference, &test, rate);
  return score_stoi(&reference, &test, rate, &result->stoi, &result->estoi);
}

static dt_status load_take(take *recording) {
  DT_TRY(waveform_load(recording->path, 0, &recording->rate, &recording->wave, NULL));
  if (recording->rate >= 1000) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s has a rate of %d Hz. Save it at 1 kHz or more.", recording->path,
                 recording->rate);
}

dt_status score_files(const char *clean_path, const char *test_path, scores *result) {
  take clean = {.path = clean_path}, test = {.path = test_path};
  waveform resampled = {0};
  dt_status status;
  DT_TRY_GOTO(load_take(&clean));
  if (clean.rate > 192000)
    DT_TRY_GOTO(
        DT_FAIL(DT_BAD_INPUT, "%s has a rate of %d Hz. Save it at 192 kHz or less.", clean_path, clean.rate));
  DT_TRY_GOTO(load_take(&test));
  DT_TRY_GOTO(waveform_resample(&test.wave, test.rate, clean.rate, &resampled));
  DT_TRY_GOTO(score_samples(&clean, test_path, &resampled, result));
  status = score_spectra(&clean, &test, &result->lsd);
done:
  waveform_free(&clean.wave);
  waveform_free(&test.wave);
  waveform_free(&resampled);
  return status;
}
