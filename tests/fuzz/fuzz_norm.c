/* Norm files, and flat weights, whose text goes through the same scanner. */
#include "src/formats/model/norm.h"
#include "src/formats/weights/dense.h"
#include "tests/fuzz/support.h"

#include <math.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *path = fuzz_file(data, size);
  norm statistics;
  if (fuzz_accepted(norm_read(path, 0, &statistics))) {
    REQUIRE(statistics.width > 0);
    for (int c = 0; c < statistics.width; c++)
      REQUIRE(isfinite(statistics.mean[c]) && isfinite(statistics.scale[c]));
  }
  norm_free(&statistics);
  const file_format *const flat[] = {&bin_format, &txt_format};
  for (size_t i = 0; i < sizeof flat / sizeof(void *); i++) {
    dense_stack stack = {.count = 2, .layers = {{2, 1}, {1, 1}}};
    fuzz_accepted(flat[i]->dense->read(path, &stack));
    free(stack.values);
  }
  return 0;
}
