#include "src/formats/pictures/decode.h"

#include "base/memory.h"
#include "src/formats/encoding/element.h"

#include <string.h>

dt_status bitmap_decode(const uint8_t *file, size_t bytes, int64_t most_pixels, bitmap *out) {
  *out = (bitmap){.orientation = 1};
  if (bytes >= 4 && memcmp(file, "\x89PNG", 4) == 0) return bitmap_decode_png(file, bytes, most_pixels, out);
  if (bytes >= 2 && memcmp(file, "\xFF\xD8", 2) == 0)
    return bitmap_decode_jpeg(file, bytes, most_pixels, out);
  return DT_FAIL(DT_BAD_INPUT, "%s", bytes ? "it is neither PNG nor JPEG" : "it is empty");
}

dt_status bitmap_allocate(bitmap *out, uint32_t width, uint32_t height, int channels, int64_t most_pixels) {
  if ((uint64_t)width * height > (uint64_t)most_pixels)
    return DT_FAIL(DT_BAD_INPUT, "its %u by %u pixels are over the limit of %lld", width, height,
                   (long long)most_pixels);
  out->width = (int)width;
  out->height = (int)height;
  out->channels = channels;
  return DT_NEW(out->pixels, (size_t)width * height * (size_t)channels);
}

/* The header points at a count of entries, each a tag, a type, a count and a value. */
void bitmap_read_exif(bitmap *out, const uint8_t *exif, size_t bytes) {
  enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, VALUE_AT = 8, TAG_ORIENTATION = 0x112 };
  if (bytes < HEADER_BYTES) return;
  bool big_endian = exif[0] == 'M';
  uint64_t at = field_load(exif + 4, 4, big_endian) + 2;
  uint64_t entries = at <= bytes ? field_load(exif + at - 2, 2, big_endian) : 0;
  for (; entries > 0 && at + ENTRY_BYTES <= bytes; entries--, at += ENTRY_BYTES) {
    uint64_t value = field_load(exif + at + VALUE_AT, 2, big_endian);
    if (field_load(exif + at, 2, big_endian) == TAG_ORIENTATION && value >= 1 && value <= 8)
      out->orientation = (int)value;
  }
}
