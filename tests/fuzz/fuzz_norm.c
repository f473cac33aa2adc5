/* Norm files, and flat weights, whose text goes through the same scanner. */
#include "src/formats/flat.h"
#include "src/formats/norm.h"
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
  for (file_format format = FORMAT_BIN; format <= FORMAT_TXT; format++) {
    dense_stack stack = {.count = 2, .layers = {{2, 1}, {1, 1}}};
    fuzz_accepted(flat_read(path, format, &stack));
    free(stack.values);
  }
  return 0;
}
