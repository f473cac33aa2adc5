/* The discrete Fourier transform of any length. It is fast as far as the length can be halved. */
#pragma once

#include "base/error.h"

#include <complex.h>
#include <stdint.h>

typedef struct {
  int64_t points;
  double complex *turns; /* [points]: exp(-2 pi i k / points) */
} fft;

dt_status fft_create(int64_t points, fft *out);
void fft_free(fft *transform);

/* The spectrum of in[points], where `points` divides the transform's own. `out` lies apart. Any thread.
 * Conjugated before and after, it is the inverse times `points`. */
void fft_run(const fft *transform, int64_t points, const double complex *in, double complex *out);

/* C's own product checks for infinities, at twice the cost. */
static inline double complex fft_times(double complex a, double complex b) {
  return CMPLX(creal(a) * creal(b) - cimag(a) * cimag(b), creal(a) * cimag(b) + cimag(a) * creal(b));
}
