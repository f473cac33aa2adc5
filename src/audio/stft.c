#include "src/audio/stft.h"

#include "base/integer.h"
#include "base/memory.h"

#include <cblas.h>
#include <omp.h>
#include <stdlib.h>

enum { BLOCK_FRAMES = 128 };

static const double full_scale = 32768;

static dt_status create_basis(int hop, int points, stft *out) {
  *out = (stft){.hop = hop, .bins = points / 2 + 1};
  DT_TRY(DT_NEW(out->window, 2 * (size_t)hop));
  DT_TRY(DT_NEW(out->basis, 4 * (size_t)hop * (size_t)out->bins));
  double *at = out->basis;
  for (int n = 0; n < 2 * hop; n++)
    for (int k = 0; k < out->bins; k++) {
      double angle = 2 * M_PI * (n * k % points) / points;
      *at++ = cos(angle);
      *at++ = -sin(angle);
    }
  return DT_OK;
}

dt_status stft_create(int rate, stft *out) {
  int length = 2 * stft_hop(rate);
  DT_TRY(create_basis(length / 2, length, out));
  for (int n = 0; n < length; n++)
    out->window[n] = full_scale * (0.54 - 0.46 * cos(2 * M_PI * n / (length - 1)));
  return DT_OK;
}

double stft_cell_power(int rate) {
  const double window_power = 0.54 * 0.54 + 0.46 * 0.46 / 2;
  return full_scale * full_scale * window_power * 2 * stft_hop(rate);
}

dt_status stft_create_hann(int hop, int points, stft *out) {
  DT_TRY(create_basis(hop, points, out));
  for (int n = 0; n < 2 * hop; n++) out->window[n] = 0.5 - 0.5 * cos(2 * M_PI * (n + 1) / (2 * hop + 1));
  return DT_OK;
}

void stft_free(stft *transform) {
  free(transform->window);
  free(transform->basis);
  *transform = (stft){0};
}

/* A block of frames on both sides of the product, in one allocation. */
typedef struct {
  int length, width;
  double *times; /* [BLOCK_FRAMES][length] */
  double *cells; /* [BLOCK_FRAMES][width] */
} block;

static dt_status block_create(const stft *transform, block *b) {
  *b = (block){.length = 2 * transform->hop, .width = 2 * transform->bins};
  DT_TRY(DT_NEW(b->times, BLOCK_FRAMES * (size_t)(b->length + b->width)));
  b->cells = b->times + BLOCK_FRAMES * (size_t)b->length;
  return DT_OK;
}

/* On the calling thread alone: several may be here at once, and an OpenMP build of OpenBLAS would start a
 * team for each. */
static void block_multiply(const block *b, const double *basis, int64_t frames, bool inverse) {
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  if (inverse)
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)frames, b->length, b->width, 1, b->cells,
                b->width, basis, b->width, 0, b->times, b->length);
  else
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)frames, b->width, b->length, 1, b->times,
                b->length, basis, b->width, 0, b->cells, b->width);
  omp_set_num_threads(threads);
}

dt_status stft_analyse(const stft *transform, const float *samples, int64_t frames, phasor *spectra) {
  block b;
  DT_TRY(block_create(transform, &b));
  for (int64_t first = 0; first < frames; first += BLOCK_FRAMES) {
    int64_t count = min64(BLOCK_FRAMES, frames - first);
    for (int64_t t = 0; t < count; t++, samples += transform->hop)
      for (int n = 0; n < b.length; n++) b.times[t * b.length + n] = transform->window[n] * samples[n];
    block_multiply(&b, transform->basis, count, false);
    for (int64_t i = 0; i < count * transform->bins; i++)
      *spectra++ = (phasor){(float)b.cells[2 * i], (float)b.cells[2 * i + 1]};
  }
  free(b.times);
  return DT_OK;
}

static void overlap_add(const stft *transform, const double *frame, float *samples) {
  const double *window = transform->window;
  for (int n = 0, hop = transform->hop; n < hop; n++) {
    double scale = 1 / (window[n] * window[n] + window[n + hop] * window[n + hop]) / (2 * hop);
    samples[n] += (float)(scale * window[n] * frame[n]);
    samples[n + hop] += (float)(scale * window[n + hop] * frame[n + hop]);
  }
}

dt_status stft_synthesise(const stft *transform, const phasor *spectra, int64_t frames, float *samples) {
  block b;
  DT_TRY(block_create(transform, &b));
  for (int64_t first = 0; first < frames; first += BLOCK_FRAMES) {
    int64_t count = min64(BLOCK_FRAMES, frames - first);
    double *at = b.cells;
    for (int64_t t = 0; t < count; t++)
      for (int k = 0; k < transform->bins; k++, spectra++) {
        double weight =
            k == 0 || k == transform->hop ? 1 : 2; /* the others stand for their mirror images too */
        *at++ = weight * spectra->real;
        *at++ = weight * spectra->imaginary;
      }
    block_multiply(&b, transform->basis, count, true);
    for (int64_t t = 0; t < count; t++, samples += transform->hop)
      overlap_add(transform, b.times + t * b.length, samples);
  }
  free(b.times);
  return DT_OK;
}
