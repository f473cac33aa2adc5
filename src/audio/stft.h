/* Short-time spectra and their inverse, as matrix GEMMs.
 *
 * A frame's even part goes with the cosines and its odd part with the sines, which halves the work. Both
 * matrices are symmetric, so they serve both directions. The GEMMs are in double precision: a feature is a
 * logarithm, which would show fp32's error in a weak bin. */
#pragma once

#include "base/error.h"
#include "kernels/mix.h"

typedef struct {
  int hop, bins;  /* a frame is two hops */
  double *window; /* [2 hop] */
  double *basis;  /* [2][bins][bins]: the real and the imaginary part of exp(-2 pi i n k / points) */
  int threads;    /* that share a GEMM: 1, until the caller sets more */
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

/* From frames + 1 hops to [frames][bins]. Any thread. */
dt_status stft_analyse(const stft *transform, const float *samples, int64_t frames, phasor *spectra);

/* Adds [frames][bins] into frames + 1 hops, windowed again and divided by the summed squared window. A hop is
 * complete once both of its frames have been added. */
dt_status stft_synthesise(const stft *transform, const phasor *spectra, int64_t frames, float *samples);
