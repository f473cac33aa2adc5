/* The container, a model's metadata, and bare weights as `init` takes them. */
#include "src/model/model_file.h"
#include "src/weights/weights.h"
#include "tests/fuzz/support.h"

#include <string.h>

static void load_as_start(const char *path) {
  static model start = {.frame = {.rank = 1, .dims = {3}, .width = 3}, .rule = {.context = 1}};
  if (!start.parameters)
    REQUIRE(net_parse("dense:2 relu dense:1", &start.net) == DT_OK && model_build(&start) == DT_OK);
  fuzz_accepted(weights_load(&start, path, (weights_share){0}, NULL));
  dense_stack shapes;
  fuzz_accepted(weights_dense_shapes(path, NULL, &shapes));
}

static void read_file(const uint8_t *data, size_t size) {
  const char *path = fuzz_file(data, size);
  safetensors file;
  if (fuzz_accepted(safetensors_open(path, &file))) {
    model m;
    if (fuzz_accepted(model_from_safetensors(&file, &m)))
      REQUIRE(m.net.parameters > 0 && m.net.parameters < size);
    model_free(&m);
    load_as_start(path);
  }
  safetensors_close(&file);
}

/* An input of JSON, a NUL and data gets its length field here, so that mutations may resize the header. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint64_t length = size ? strnlen((const char *)data, size) : 0;
  if (length == size || data[0] != '{') {
    read_file(data, size);
    return 0;
  }
  uint8_t *file = malloc(sizeof length + size - 1);
  REQUIRE(file);
  memcpy(file, &length, sizeof length);
  memcpy(file + sizeof length, data, length);
  memcpy(file + sizeof length + length, data + length + 1, size - length - 1);
  read_file(file, sizeof length + size - 1);
  free(file);
  return 0;
}
