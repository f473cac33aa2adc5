/* PNG and JPEG files to 8-bit pixels, with the values that Pillow's convert("RGB") gives: no gamma or colour
 * profile is applied, and alpha is dropped. Of 16 bits the upper 8 are kept. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
  int width, height, channels; /* as stored; 1 channel or 3 */
  int orientation;             /* EXIF's: 1 is upright, and 2 to 8 are mirrored or turned */
  uint8_t *pixels;             /* [height][width][channels]; to be freed, after a failure too */
} bitmap;

/* Tells the format by the content. The message of a failure is a clause, such as "it is cut off". */
dt_status bitmap_decode(const uint8_t *file, size_t bytes, int64_t most_pixels, bitmap *out);

/* ---- For each format's file ---- */

dt_status bitmap_decode_png(const uint8_t *file, size_t bytes, int64_t most_pixels, bitmap *out);
dt_status bitmap_decode_jpeg(const uint8_t *file, size_t bytes, int64_t most_pixels, bitmap *out);

dt_status bitmap_allocate(bitmap *out, uint32_t width, uint32_t height, int channels, int64_t most_pixels);

/* Sets the orientation, if an EXIF block has one. The block starts with TIFF's "II" or "MM". */
void bitmap_read_exif(bitmap *out, const uint8_t *exif, size_t bytes);
