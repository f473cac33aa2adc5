#include "tests/fuzz/support.h"

#include <string.h>

enum { HEADER_BYTES = 32768 };

/* The input's first NUL stands for the header's padding, where mutations would be wasted. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  size_t text = strnlen((const char *)data, size);
  if (text == size || text > HEADER_BYTES) {
    fuzz_table(data, size, &pfile_format);
    return 0;
  }
  size_t body = size - text - 1;
  uint8_t *file = calloc(HEADER_BYTES + body, 1);
  REQUIRE(file);
  memcpy(file, data, text);
  memcpy(file + HEADER_BYTES, data + text + 1, body);
  fuzz_table(file, HEADER_BYTES + body, &pfile_format);
  free(file);
  return 0;
}
