#include "src/audio/fft.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

dt_status fft_create(int64_t points, fft *out) {
  out->points = points;
  DT_TRY(DT_NEW(out->turns, (size_t)points));
  for (int64_t k = 0; k < points; k++) out->turns[k] = cexp(CMPLX(0, -2 * M_PI * (double)k / (double)points));
  return DT_OK;
}

void fft_free(fft *transform) {
  free(transform->turns);
  *transform = (fft){0};
}

/* Of `count` values that lie `stride` apart. Their k-th root of unity is turns[k step]. */
static void decimate(const double complex *turns, int64_t step, const double complex *in, int64_t stride,
                     int64_t count, double complex *out) {
  if (count == 2) {
    out[0] = in[0] + in[stride];
    out[1] = in[0] - in[stride];
  } else if (count % 2) {
    for (int64_t k = 0; k < count; k++) {
      out[k] = 0;
      for (int64_t n = 0; n < count; n++) out[k] += fft_times(in[n * stride], turns[n * k % count * step]);
    }
  } else {
    int64_t half = count / 2;
    decimate(turns, 2 * step, in, 2 * stride, half, out);
    decimate(turns, 2 * step, in + stride, 2 * stride, half, out + half);
    for (int64_t k = 0; k < half; k++) {
      double complex even = out[k], odd = fft_times(out[half + k], turns[k * step]);
      out[k] = even + odd;
      out[half + k] = even - odd;
    }
  }
}

void fft_run(const fft *transform, int64_t points, const double complex *in, double complex *out) {
  decimate(transform->turns, transform->points / points, in, 1, points, out);
}
