/* libpng's simplified reader would apply gamma and blend alpha, so this is its full one. */
#include "base/memory.h"
#include "src/formats/pictures/decode.h"

#include <png.h>
#include <string.h>

typedef struct {
  const uint8_t *at, *end;
} unread_bytes;

static void supply(png_structp png, png_bytep to, size_t bytes) {
  unread_bytes *rest = png_get_io_ptr(png);
  if (bytes > (size_t)(rest->end - rest->at)) png_error(png, "it is cut off");
  memcpy(to, rest->at, bytes);
  rest->at += bytes;
}

static void fail(png_structp png, png_const_charp reason) {
  error_set("%s", reason);
  png_longjmp(png, 1);
}

/* Warnings are of chunks that do not bear on the pixels. */
static void ignore(png_structp png, png_const_charp reason) { (void)png, (void)reason; }

static dt_status read_pixels(png_structp png, png_infop info, int64_t most_pixels, bitmap *out) {
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* all but those of the pixels */
  /* As an unknown chunk its length is limited, where libpng's own handler would allocate what it claims. */
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, (png_const_bytep) "eXIf", 1);
  png_read_info(png, info);
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  DT_TRY(bitmap_allocate(out, png_get_image_width(png, info), png_get_image_height(png, info),
                         png_get_channels(png, info), most_pixels));
  for (int pass = 0; pass < passes; pass++)
    for (int y = 0; y < out->height; y++)
      png_read_row(png, out->pixels + (size_t)y * out->width * out->channels, NULL);
  png_read_end(png, info);
  png_unknown_chunkp exif;
  if (png_get_unknown_chunks(png, info, &exif) > 0) bitmap_read_exif(out, exif->data, exif->size);
  return DT_OK;
}

static dt_status read_or_catch(png_structp png, png_infop info, int64_t most_pixels, bitmap *out) {
  if (setjmp(png_jmpbuf(png))) return DT_BAD_INPUT;
  return read_pixels(png, info, most_pixels, out);
}

dt_status bitmap_decode_png(const uint8_t *file, size_t bytes, int64_t most_pixels, bitmap *out) {
  unread_bytes rest = {file, file + bytes};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, fail, ignore);
  png_infop info = png_create_info_struct(png);
  png_set_read_fn(png, &rest, supply);
  dt_status status = info ? read_or_catch(png, info, most_pixels, out) : DT_FAIL(DT_FAILED, "out of memory");
  png_destroy_read_struct(&png, &info, NULL);
  return status;
}
