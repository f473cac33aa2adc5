/* Short-time spectra and their inverse. They are computed in double precision: a feature is a logarithm,
 * which would show fp32's error in a weak bin. Only creating a transform allocates, and threads may share
 * one. */
#pragma once

#include "kernels/mix.h"
#include "src/audio/fft.h"

typedef struct {
  int hop, bins;  /* a frame is two hops; at most MIX_MAX_BINS */
  double *window; /* [2 hop] */
  fft fourier;
} stft;

/* The transform of the features: 16 ms hops, a symmetric Hamming window, samples on the 16-bit scale. Free it
 * even on failure. */
static inline int stft_hop(int rate) { return rate * 16 / 1000; }
static inline int stft_bins(int rate) { return stft_hop(rate) + 1; }
dt_status stft_create(int rate, stft *out);

/* The mean power in a cell of that transform, for samples whose mean square is 1. */
double stft_cell_power(int rate);

/* A Hann window without its zeros, padded to `points`. For analysis only. */
dt_status stft_create_hann(int hop, int points, stft *out);

void stft_free(stft *transform);

/* The whole frames in `samples` samples. */
static inline int64_t stft_frames(const stft *transform, int64_t samples) {
  return samples < transform->hop ? 0 : samples / transform->hop - 1;
}

/* From frames + 1 hops to [frames][bins]. */
void stft_analyse(const stft *transform, const float *samples, int64_t frames, phasor *spectra);

/* Adds [frames][bins] into frames + 1 hops, windowed again and divided by the summed squared window. A hop is
 * complete once both of its frames have been added. */
void stft_synthesise(const stft *transform, const phasor *spectra, int64_t frames, float *samples);
