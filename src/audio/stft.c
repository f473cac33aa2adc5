#include "src/audio/stft.h"

#include "base/memory.h"

#include <cblas.h>
#include <omp.h>
#include <stdlib.h>

static const double full_scale = 32768;

static double hamming(int n, int length) { return 0.54 - 0.46 * cos(2 * M_PI * n / (length - 1)); }

static double hann(int n, int length) { return 0.5 - 0.5 * cos(2 * M_PI * (n + 1) / (length + 1)); }

/* Row n of a basis: weight * exp(-2 pi i k n / points) for each bin k. */
static void fill_row(float *basis, int n, int points, double weight) {
  int bins = points / 2 + 1;
  float *row = basis + (size_t)n * (size_t)bins * 2;
  for (int k = 0; k < bins; k++) {
    double angle = 2 * M_PI * (k * n % points) / points;
    *row++ = (float)(weight * cos(angle));
    *row++ = (float)(-weight * sin(angle));
  }
}

dt_status stft_create(int rate, stft *out) {
  *out = (stft){.hop = stft_hop(rate), .bins = stft_bins(rate)};
  int length = 2 * out->hop;
  size_t width = 2 * (size_t)out->bins;
  DT_TRY(DT_NEW(out->analysis, (size_t)length * width));
  DT_TRY(DT_NEW(out->synthesis, (size_t)length * width));
  for (int n = 0; n < length; n++) {
    double own = hamming(n, length), other = hamming((n + out->hop) % length, length);
    fill_row(out->analysis, n, length, full_scale * own);
    /* Every bin but the first and the last also stands for its mirror image. */
    fill_row(out->synthesis, n, length, 2 * own / (own * own + other * other) / length / full_scale);
    out->synthesis[(size_t)n * width] /= 2;
    out->synthesis[(size_t)n * width + width - 2] /= 2;
  }
  return DT_OK;
}

double stft_cell_power(int rate) {
  const double window_power = 0.54 * 0.54 + 0.46 * 0.46 / 2;
  return full_scale * full_scale * window_power * 2 * stft_hop(rate);
}

dt_status stft_create_hann(int hop, int points, stft *out) {
  *out = (stft){.hop = hop, .bins = points / 2 + 1};
  DT_TRY(DT_NEW(out->analysis, 4 * (size_t)hop * (size_t)out->bins));
  for (int n = 0; n < 2 * hop; n++) fill_row(out->analysis, n, points, hann(n, 2 * hop));
  return DT_OK;
}

void stft_free(stft *transform) {
  free(transform->analysis);
  free(transform->synthesis);
  *transform = (stft){0};
}

/* c[rows][columns] = keep * c + a[rows][depth] b, on the calling thread alone: several threads may be here at
 * once, and an OpenMP build of OpenBLAS would start a team for each. */
static void multiply(int64_t rows, int columns, int depth, const float *a, const float *b,
                     CBLAS_TRANSPOSE turn, float keep, float *c) {
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, turn, (int)rows, columns, depth, 1, a, depth, b,
              turn == CblasTrans ? depth : columns, keep, c, columns);
  omp_set_num_threads(threads);
}

void stft_analyse(const stft *transform, const float *samples, int64_t frames, phasor *spectra) {
  int hop = transform->hop, width = 2 * transform->bins;
  for (size_t half = 0; half < 2; half++)
    multiply(frames, width, hop, samples + half * hop, transform->analysis + half * hop * width, CblasNoTrans,
             (float)half, (float *)spectra);
}

void stft_synthesise(const stft *transform, const phasor *spectra, int64_t frames, float *samples) {
  int hop = transform->hop, width = 2 * transform->bins;
  for (size_t half = 0; half < 2; half++)
    multiply(frames, hop, width, (const float *)spectra, transform->synthesis + half * hop * width,
             CblasTrans, 1, samples + half * hop);
}
