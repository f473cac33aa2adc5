#include "src/formats/media/picture.h"

#include "base/file.h"

#include <png.h>

dt_status picture_write(const char *path, const picture *image) {
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .width = (png_uint_32)image->width,
                   .height = (png_uint_32)image->height,
                   .format = PNG_FORMAT_RGB};
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  bool written = png_image_write_to_stdio(&png, writer.stream, 0, image->pixels, 0, NULL);
  return file_finish(&writer, written ? DT_OK : DT_FAIL(DT_FAILED, "cannot write %s: %s", path, png.message));
}
