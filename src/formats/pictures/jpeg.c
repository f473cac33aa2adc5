/* JPEG, through libjpeg-turbo. */
#include "src/formats/pictures/decode.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These need stdio.h first, and the second needs the first. */
#include <jpeglib.h>

#include <jerror.h>

static void fail(j_common_ptr jpeg) {
  char reason[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, reason);
  error_set("%s", reason);
  longjmp(*(jmp_buf *)jpeg->client_data, 1);
}

/* The library only warns where pixels are missing, and makes them grey. Its other warnings are harmless. */
static void hear(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                    code == JWRN_MUST_RESYNC))
    fail(jpeg);
}

/* In place. Inks are stored inverted, as Adobe's programs write them. */
static void convert_inks(bitmap *out) {
  for (size_t i = 0; i < (size_t)out->width * out->height; i++) {
    unsigned white = out->pixels[4 * i + 3];
    for (size_t c = 0; c < 3; c++)
      out->pixels[3 * i + c] = (uint8_t)((out->pixels[4 * i + c] * white + 127) / 255);
  }
  out->channels = 3;
}

static dt_status read_pixels(j_decompress_ptr jpeg, int64_t most_pixels, bitmap *out) {
  jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(jpeg, TRUE);
  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
    if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0)
      bitmap_read_exif(out, marker->data + 6, marker->data_length - 6);
  if (jpeg->out_color_space == JCS_UNKNOWN) return DT_FAIL(DT_BAD_INPUT, "its colour space is unknown");
  DT_TRY(bitmap_allocate(out, jpeg->image_width, jpeg->image_height, jpeg->num_components, most_pixels));
  jpeg_start_decompress(jpeg);
  while (jpeg->output_scanline < jpeg->output_height) {
    JSAMPROW row = out->pixels + (size_t)jpeg->output_scanline * out->width * out->channels;
    jpeg_read_scanlines(jpeg, &row, 1);
  }
  if (out->channels == 4) convert_inks(out);
  return DT_OK;
}

static dt_status read_or_catch(j_decompress_ptr jpeg, const uint8_t *file, size_t bytes, int64_t most_pixels,
                               bitmap *out) {
  if (setjmp(*(jmp_buf *)jpeg->client_data)) return DT_BAD_INPUT;
  jpeg_create_decompress(jpeg);
  jpeg_mem_src(jpeg, file, bytes);
  return read_pixels(jpeg, most_pixels, out);
}

dt_status bitmap_decode_jpeg(const uint8_t *file, size_t bytes, int64_t most_pixels, bitmap *out) {
  jmp_buf escape;
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &escape};
  errors.error_exit = fail;
  errors.emit_message = hear;
  dt_status status = read_or_catch(&jpeg, file, bytes, most_pixels, out);
  jpeg_destroy_decompress(&jpeg);
  return status;
}
