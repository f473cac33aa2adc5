#include "src/formats/flat.h"

#include "base/memory.h"
#include "src/formats/element.h"
#include "src/formats/numbers.h"

#include <stdlib.h>
#include <string.h>

#define FLAT_MAX_BYTES ((size_t)8 << 30)

static dt_status read_binary(const char *path, float **values, size_t *count) {
  file_reader file;
  DT_TRY(file_open(path, &file));
  dt_status status;
  if (file.bytes % sizeof(float) || (size_t)file.bytes > FLAT_MAX_BYTES)
    DT_TRY_GOTO(DT_FAIL(DT_BAD_INPUT,
                        "%s has %lld bytes, which is not whole float32 values within the limit of 8 GiB. "
                        "Copy or make it again.",
                        path, (long long)file.bytes));
  *count = (size_t)file.bytes / sizeof(float);
  DT_TRY_GOTO(DT_NEW(*values, *count));
  status = element_read_floats(&file, 0, (element){.type = STORED_F32}, *count, "the file", *values);
done:
  file_close(&file);
  return status;
}

static dt_status read_text(const char *path, float **values, size_t *count) {
  char *text;
  DT_TRY(file_read_text(path, FLAT_MAX_BYTES, &text));
  number_scanner scanner = {path, text, .line = 1};
  dt_status status = DT_NEW(*values, numbers_most(&scanner));
  while (status == DT_OK && numbers_remain(&scanner)) status = numbers_next(&scanner, *values + (*count)++);
  free(text);
  return status;
}

dt_status flat_read_values(const char *path, file_format format, float **values, size_t *count) {
  *values = NULL;
  *count = 0;
  return (format == FORMAT_BIN ? read_binary : read_text)(path, values, count);
}

/* Copies between the stack's order and the file's. */
static void rearrange(const dense_stack *stack, float *flat, bool to_file) {
  float *own = stack->values, *biases = flat;
  for (int i = 0; i < stack->count; i++) biases += dense_weights(stack->layers[i]);
  for (int i = 0; i < stack->count; i++) {
    dense_layer l = stack->layers[i];
    float *own_biases = own + dense_weights(l);
    if (to_file) {
      dense_transpose(own, l.outputs, l.inputs, flat);
      memcpy(biases, own_biases, (size_t)l.outputs * sizeof(float));
    } else {
      dense_transpose(flat, l.inputs, l.outputs, own);
      memcpy(own_biases, biases, (size_t)l.outputs * sizeof(float));
    }
    flat += dense_weights(l);
    biases += l.outputs;
    own = own_biases + l.outputs;
  }
}

dt_status flat_read(const char *path, file_format format, dense_stack *stack) {
  stack->values = NULL;
  float *flat;
  size_t count;
  dt_status status;
  DT_TRY_GOTO(flat_read_values(path, format, &flat, &count));
  if (count != dense_stack_parameters(stack))
    DT_TRY_GOTO(
        DT_FAIL(DT_BAD_INPUT,
                "%s has %zu values, but the net's layers take %zu. Check the net and the width of its input.",
                path, count, dense_stack_parameters(stack)));
  DT_TRY_GOTO(DT_NEW(stack->values, count));
  rearrange(stack, flat, false);
done:
  free(flat);
  return status;
}

dt_status flat_write(const char *path, file_format format, const dense_stack *stack) {
  size_t count = dense_stack_parameters(stack);
  float *flat;
  DT_TRY(DT_NEW(flat, count));
  rearrange(stack, flat, true);
  file_writer writer;
  dt_status status = file_create(path, &writer);
  if (status == DT_OK && format == FORMAT_BIN) status = file_write(&writer, flat, count * sizeof *flat);
  if (status == DT_OK && format == FORMAT_TXT) numbers_print(&writer, flat, count);
  free(flat);
  return file_finish(&writer, status);
}
