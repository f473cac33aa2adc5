#include "src/formats/weights/dense.h"
#include "tests/fuzz/support.h"

#include <math.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  dense_stack stack;
  if (fuzz_accepted(wts_format.dense->read(fuzz_file(data, size), &stack))) {
    size_t count = dense_stack_parameters(&stack);
    REQUIRE(count > 0 && count * sizeof(float) < size);
    for (size_t i = 0; i < count; i++) REQUIRE(isfinite(stack.values[i]));
  }
  free(stack.values);
  return 0;
}
