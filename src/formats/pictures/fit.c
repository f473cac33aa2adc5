#include "src/formats/pictures/fit.h"

#include "base/integer.h"
#include "base/memory.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1) };

picture_shape bitmap_shape(const bitmap *image) {
  bool is_turned = image->orientation >= 5;
  return (picture_shape){.channels = image->channels,
                         .height = is_turned ? image->width : image->height,
                         .width = is_turned ? image->height : image->width};
}

/* ITU-R 601's luma. */
static void make_grey(bitmap *image) {
  const uint8_t *rgb = image->pixels;
  for (size_t i = 0; i < (size_t)image->width * image->height; i++, rgb += 3)
    image->pixels[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
  image->channels = 1;
}

/* The upright picture's pixel (x, y) is at origin + x * right + y * down. */
typedef struct {
  const uint8_t *origin;
  ptrdiff_t right, down;
} view;

static view view_upright(const bitmap *image) {
  int turn = image->orientation;
  ptrdiff_t pixel = image->channels, line = pixel * image->width;
  const uint8_t *origin = image->pixels;
  if (turn == 2 || turn == 3 || turn == 7 || turn == 8) origin += line - pixel, pixel = -pixel;
  if (turn == 3 || turn == 4 || turn == 6 || turn == 7) origin += line * (image->height - 1), line = -line;
  return turn >= 5 ? (view){origin, line, pixel} : (view){origin, pixel, line};
}

/* ---- The filter along one axis: a triangle, as much wider as the picture shrinks ---- */

typedef struct {
  int first, count; /* the input pixels behind an output pixel */
} tap_span;

typedef struct {
  int most_taps;
  tap_span *spans;  /* [kept] */
  int32_t *weights; /* [kept][most_taps], in units of 2^-WEIGHT_BITS */
} filter;

static double triangle(int place, double centre, double reach) {
  return fmax(1 - fabs((place - centre + 0.5) * (1 / reach)), 0);
}

/* Scales `size` pixels to `scaled`, of which the middle `kept` are wanted. */
static dt_status filter_make(int size, int64_t scaled, int kept, filter *f) {
  double scale = (double)size / (double)scaled, reach = fmax(scale, 1);
  double cut = rint((double)(scaled - kept) / 2);
  f->most_taps = 2 * (int)ceil(reach) + 1;
  DT_TRY(DT_NEW(f->spans, (size_t)kept));
  DT_TRY(DT_NEW(f->weights, (size_t)kept * f->most_taps));
  for (int i = 0; i < kept; i++) {
    double centre = (cut + i + 0.5) * scale, sum = 0;
    int first = (int)fmax(centre - reach + 0.5, 0), end = (int)fmin(centre + reach + 0.5, size);
    f->spans[i] = (tap_span){first, end - first};
    for (int place = first; place < end; place++) sum += triangle(place, centre, reach);
    for (int place = first; place < end; place++)
      f->weights[(size_t)i * f->most_taps + place - first] =
          (int32_t)floor(0.5 + triangle(place, centre, reach) / sum * (1 << WEIGHT_BITS));
  }
  return DT_OK;
}

static inline uint8_t round_sum(int32_t sum) { return (uint8_t)min64((sum + HALF) >> WEIGHT_BITS, 255); }

/* One line, to [width][channels]. */
static inline void scale_across(const filter *f, const uint8_t *line, ptrdiff_t right, int width,
                                int channels, uint8_t *to) {
  for (int x = 0; x < width; x++) {
    const int32_t *weights = f->weights + (size_t)x * f->most_taps;
    const uint8_t *pixels = line + f->spans[x].first * right;
    int32_t sums[3] = {0};
    for (int tap = 0; tap < f->spans[x].count; tap++)
      for (int c = 0; c < channels; c++) sums[c] += weights[tap] * pixels[tap * right + c];
    for (int c = 0; c < channels; c++) *to++ = round_sum(sums[c]);
  }
}

/* Output line y, from `lines` of `values` each, which start with the first that any output needs. */
static void scale_down(const filter *f, int y, const uint8_t *lines, size_t values, int32_t *restrict sums) {
  const uint8_t *line = lines + (size_t)(f->spans[y].first - f->spans[0].first) * values;
  for (size_t i = 0; i < values; i++) sums[i] = 0;
  for (int tap = 0; tap < f->spans[y].count; tap++, line += values) {
    int32_t weight = f->weights[(size_t)y * f->most_taps + tap];
    for (size_t i = 0; i < values; i++) sums[i] += weight * line[i];
  }
}

/* Grey goes into every channel. */
static void store_line(const int32_t *sums, int channels, picture_shape shape, size_t y, uint8_t *to) {
  size_t width = (size_t)shape.width, pixel = shape.channels_last ? (size_t)shape.channels : 1;
  size_t plane = shape.channels_last ? 1 : width * shape.height;
  for (int c = 0; c < shape.channels; c++)
    for (size_t x = 0; x < width; x++)
      to[c * plane + (y * width + x) * pixel] = round_sum(sums[x * channels + (channels > 1 ? c : 0)]);
}

dt_status bitmap_fit(bitmap *image, picture_shape shape, uint8_t *to) {
  if (image->channels > shape.channels) make_grey(image);
  picture_shape own = bitmap_shape(image);
  view from = view_upright(image);
  int64_t width = max64((int64_t)own.width * shape.height / own.height, shape.width);
  int64_t height = max64((int64_t)own.height * shape.width / own.width, shape.height);
  size_t values = (size_t)shape.width * own.channels;
  filter across = {0}, down = {0};
  uint8_t *lines = NULL;
  int32_t *sums = NULL;
  dt_status status;
  DT_TRY_GOTO(filter_make(own.width, width, shape.width, &across));
  DT_TRY_GOTO(filter_make(own.height, height, shape.height, &down));
  int first = down.spans[0].first,
      end = down.spans[shape.height - 1].first + down.spans[shape.height - 1].count;
  DT_TRY_GOTO(DT_NEW(lines, (size_t)(end - first) * values));
  DT_TRY_GOTO(DT_NEW(sums, values));
  for (int y = first; y < end; y++) {
    const uint8_t *line = from.origin + y * from.down;
    uint8_t *scaled = lines + (size_t)(y - first) * values;
    if (own.channels == 1) /* each count is spelled out, so that its loops unroll */
      scale_across(&across, line, from.right, shape.width, 1, scaled);
    else
      scale_across(&across, line, from.right, shape.width, 3, scaled);
  }
  for (int y = 0; y < shape.height; y++) {
    scale_down(&down, y, lines, values, sums);
    store_line(sums, own.channels, shape, (size_t)y, to);
  }
done:
  free(across.spans), free(across.weights);
  free(down.spans), free(down.weights);
  free(lines), free(sums);
  return status;
}
