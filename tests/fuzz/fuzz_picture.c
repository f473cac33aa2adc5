/* EXIF, the decoders' failures, and resizing. The input's size chooses the shape. */
#include "src/formats/pictures/fit.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bitmap image;
  error_set("%s", "");
  if (fuzz_accepted(bitmap_decode(data, size, 1 << 16, &image))) {
    REQUIRE(image.orientation >= 1 && image.orientation <= 8);
    picture_shape shape = {size % 2 ? 1 : 3, 1 + size % 13, 1 + size % 17, size % 3 == 0};
    uint8_t *row = malloc((size_t)shape.channels * shape.height * shape.width);
    REQUIRE(row && bitmap_fit(&image, shape, row) == DT_OK);
    free(row);
  }
  free(image.pixels);
  return 0;
}
