#include "src/audio/stft.h"

#include "base/integer.h"
#include "base/memory.h"
#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <omp.h>
#include <stdlib.h>

enum { BATCH_FRAMES = 512, TILE_FRAMES = 128 };

static const double full_scale = 32768;

static dt_status create_basis(int hop, int points, stft *out) {
  *out = (stft){.hop = hop, .bins = points / 2 + 1, .threads = 1};
  DT_TRY(blas_reserve(omp_get_num_procs()));
  DT_TRY(DT_NEW(out->window, 2 * (size_t)hop));
  size_t size = (size_t)out->bins * (size_t)out->bins;
  DT_TRY(DT_NEW(out->basis, 2 * size));
  for (int i = 0; i < (int)size; i++) {
    double angle = 2 * M_PI * ((i / out->bins) * (i % out->bins) % points) / points;
    out->basis[i] = cos(angle);
    out->basis[size + i] = -sin(angle);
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

/* A batch of frames on both sides of the GEMMs, in one allocation. Each array is [BATCH_FRAMES][bins]. */
typedef struct {
  double *in[2], *out[2]; /* the even or real part, and the odd or imaginary one */
} batch;

static dt_status batch_create(const stft *transform, batch *b) {
  size_t size = BATCH_FRAMES * (size_t)transform->bins;
  double *all;
  DT_TRY(DT_NEW(all, 4 * size));
  *b = (batch){{all, all + size}, {all + 2 * size, all + 3 * size}};
  return DT_OK;
}

/* The tiles do not depend on the thread count, so neither does the result. Each keeps BLAS to its own thread:
 * an OpenMP build of OpenBLAS would start a team for every caller. */
static void batch_multiply(const batch *b, const stft *transform, int64_t frames) {
  int bins = transform->bins;
#pragma omp parallel for collapse(2) num_threads(transform->threads)
  for (size_t part = 0; part < 2; part++)
    for (int64_t first = 0; first < frames; first += TILE_FRAMES) {
      omp_set_num_threads(1);
      blas_enter();
      cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)min64(TILE_FRAMES, frames - first), bins,
                  bins, 1, b->in[part] + first * bins, bins, transform->basis + part * bins * bins, bins, 0,
                  b->out[part] + first * bins, bins);
      blas_leave();
    }
}

/* Places 0 and points / 2 are their own mirror images. */
static void fold_frame(const stft *transform, const float *samples, double *even, double *odd) {
  int length = 2 * transform->hop, middle = transform->bins - 1;
  for (int n = 0; n <= middle; n++) {
    int mirror = 2 * middle - n;
    double own = n < length ? transform->window[n] * samples[n] : 0;
    double other = mirror < length && mirror != n ? transform->window[mirror] * samples[mirror] : 0;
    even[n] = own + other;
    odd[n] = own - other;
  }
}

dt_status stft_analyse(const stft *transform, const float *samples, int64_t frames, phasor *spectra) {
  batch b;
  DT_TRY(batch_create(transform, &b));
  for (int64_t first = 0; first < frames; first += BATCH_FRAMES) {
    int64_t count = min64(BATCH_FRAMES, frames - first), cells = count * transform->bins;
    for (int64_t at = 0; at < cells; at += transform->bins, samples += transform->hop)
      fold_frame(transform, samples, b.in[0] + at, b.in[1] + at);
    batch_multiply(&b, transform, count);
    for (int64_t i = 0; i < cells; i++) *spectra++ = (phasor){(float)b.out[0][i], (float)b.out[1][i]};
  }
  free(b.in[0]);
  return DT_OK;
}

static void overlap_add(const stft *transform, const double *even, const double *odd, float *samples) {
  const double *window = transform->window;
  for (int n = 0, hop = transform->hop; n < hop; n++) {
    double scale = 1 / (window[n] * window[n] + window[n + hop] * window[n + hop]) / (2 * hop);
    samples[n] += (float)(scale * window[n] * (even[n] + odd[n]));
    samples[n + hop] += (float)(scale * window[n + hop] * (even[hop - n] - odd[hop - n]));
  }
}

dt_status stft_synthesise(const stft *transform, const phasor *spectra, int64_t frames, float *samples) {
  batch b;
  DT_TRY(batch_create(transform, &b));
  for (int64_t first = 0; first < frames; first += BATCH_FRAMES) {
    int64_t count = min64(BATCH_FRAMES, frames - first), cells = count * transform->bins;
    for (int64_t at = 0; at < cells; at += transform->bins)
      for (int k = 0; k < transform->bins; k++, spectra++) {
        double weight =
            k == 0 || k == transform->hop ? 1 : 2; /* the others stand for their mirror images too */
        b.in[0][at + k] = weight * spectra->real;
        b.in[1][at + k] = weight * spectra->imaginary;
      }
    batch_multiply(&b, transform, count);
    for (int64_t at = 0; at < cells; at += transform->bins, samples += transform->hop)
      overlap_add(transform, b.out[0] + at, b.out[1] + at, samples);
  }
  free(b.in[0]);
  return DT_OK;
}
