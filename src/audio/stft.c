/* A real frame goes through a complex transform of half its length: its even samples as the real parts, and
 * its odd ones as the imaginary parts. */
#include "src/audio/stft.h"

#include "base/memory.h"

#include <stdlib.h>

static const double full_scale = 32768;

static dt_status allocate(int hop, int points, stft *out) {
  *out = (stft){.hop = hop, .bins = points / 2 + 1};
  DT_TRY(DT_NEW(out->window, 2 * (size_t)hop));
  return fft_create(points, &out->fourier);
}

dt_status stft_create(int rate, stft *out) {
  int length = 2 * stft_hop(rate);
  DT_TRY(allocate(length / 2, length, out));
  for (int n = 0; n < length; n++)
    out->window[n] = full_scale * (0.54 - 0.46 * cos(2 * M_PI * n / (length - 1)));
  return DT_OK;
}

double stft_cell_power(int rate) {
  const double window_power = 0.54 * 0.54 + 0.46 * 0.46 / 2;
  return full_scale * full_scale * window_power * 2 * stft_hop(rate);
}

dt_status stft_create_hann(int hop, int points, stft *out) {
  DT_TRY(allocate(hop, points, out));
  for (int n = 0; n < 2 * hop; n++) out->window[n] = 0.5 - 0.5 * cos(2 * M_PI * (n + 1) / (2 * hop + 1));
  return DT_OK;
}

void stft_free(stft *transform) {
  free(transform->window);
  fft_free(&transform->fourier);
  *transform = (stft){0};
}

static void analyse_frame(const stft *transform, const float *samples, phasor *spectrum) {
  int half = transform->bins - 1;
  const double *window = transform->window;
  double complex pairs[MIX_MAX_BINS] = {0}, z[MIX_MAX_BINS];
  for (int n = 0; n < 2 * transform->hop; n += 2)
    pairs[n / 2] = CMPLX(window[n] * samples[n], window[n + 1] * samples[n + 1]);
  fft_run(&transform->fourier, half, pairs, z);
  z[half] = z[0];
  for (int k = 0; k <= half; k++) {
    double complex even = z[k] + conj(z[half - k]), odd = fft_times(z[k] - conj(z[half - k]), -I);
    double complex cell = (even + fft_times(odd, transform->fourier.turns[k])) / 2;
    spectrum[k] = (phasor){(float)creal(cell), (float)cimag(cell)};
  }
}

void stft_analyse(const stft *transform, const float *samples, int64_t frames, phasor *spectra) {
  for (int64_t t = 0; t < frames; t++)
    analyse_frame(transform, samples + t * transform->hop, spectra + t * transform->bins);
}

static void synthesise_frame(const stft *transform, const phasor *spectrum, float *samples) {
  int hop = transform->hop;
  const double *window = transform->window;
  double complex z[MIX_MAX_BINS] = {0}, pairs[MIX_MAX_BINS];
  for (int k = 0; k < hop; k++) {
    double complex own = CMPLX(spectrum[k].real, -spectrum[k].imaginary);
    double complex mirror = CMPLX(spectrum[hop - k].real, spectrum[hop - k].imaginary);
    z[k] = own + mirror + fft_times(fft_times(own - mirror, transform->fourier.turns[k]), -I);
  }
  fft_run(&transform->fourier, hop, z, pairs);
  for (int n = 0; n < 2 * hop; n++) {
    double sample = n % 2 ? -cimag(pairs[n / 2]) : creal(pairs[n / 2]);
    double other = window[n < hop ? n + hop : n - hop];
    samples[n] += (float)(sample * window[n] / ((window[n] * window[n] + other * other) * 2 * hop));
  }
}

void stft_synthesise(const stft *transform, const phasor *spectra, int64_t frames, float *samples) {
  for (int64_t t = 0; t < frames; t++)
    synthesise_frame(transform, spectra + t * transform->bins, samples + t * transform->hop);
}
