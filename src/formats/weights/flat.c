/* Flat weight files: every layer's weights as [inputs][outputs], then every layer's biases, and no shapes.
 * .bin is little-endian float32, and .txt is a value a line. */
#include "base/memory.h"
#include "src/formats/encoding/element.h"
#include "src/formats/encoding/numbers.h"
#include "src/formats/weights/dense.h"

#include <stdlib.h>
#include <string.h>

#define FLAT_MAX_BYTES ((size_t)8 << 30)

static dt_status read_binary(const char *path, float **values, size_t *count) {
  *values = NULL;
  *count = 0;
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
  *values = NULL;
  *count = 0;
  char *text;
  DT_TRY(file_read_text(path, FLAT_MAX_BYTES, &text));
  number_scanner scanner = {path, text, .line = 1};
  dt_status status = DT_NEW(*values, numbers_most(&scanner));
  while (status == DT_OK && numbers_remain(&scanner)) status = numbers_next(&scanner, *values + (*count)++);
  free(text);
  return status;
}

static dt_status write_binary(file_writer *writer, const float *values, size_t count) {
  return file_write(writer, values, count * sizeof *values);
}

static dt_status write_text(file_writer *writer, const float *values, size_t count) {
  numbers_print(writer, values, count);
  return DT_OK;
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

static dt_status read_stack(const file_format *format, const char *path, dense_stack *stack) {
  stack->values = NULL;
  float *flat;
  size_t count;
  dt_status status;
  DT_TRY_GOTO(format->dense->read_values(path, &flat, &count));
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

static dt_status write_stack(dt_status (*write_values)(file_writer *, const float *, size_t),
                             const char *path, const dense_stack *stack) {
  size_t count = dense_stack_parameters(stack);
  float *flat;
  DT_TRY(DT_NEW(flat, count));
  rearrange(stack, flat, true);
  file_writer writer;
  dt_status status = file_create(path, &writer);
  if (status == DT_OK) status = write_values(&writer, flat, count);
  free(flat);
  return file_finish(&writer, status);
}

static dt_status read_bin(const char *path, dense_stack *stack) {
  return read_stack(&bin_format, path, stack);
}

static dt_status write_bin(const char *path, const dense_stack *stack) {
  return write_stack(write_binary, path, stack);
}

const file_format bin_format = {
    .name = "bin",
    .label = ".bin",
    .holds = HOLDS_FLAT_WEIGHTS,
    .endings = {".bin"},
    .trusts_name = true,
    .dense = &(const dense_ops){.read = read_bin, .write = write_bin, .read_values = read_binary},
    .what = "bare bytes",
    .advice = "Convert it in Python: numpy.save('x.npy', numpy.fromfile(FILE, DTYPE).reshape(-1, WIDTH)).",
};

static dt_status read_txt(const char *path, dense_stack *stack) {
  return read_stack(&txt_format, path, stack);
}

static dt_status write_txt(const char *path, const dense_stack *stack) {
  return write_stack(write_text, path, stack);
}

const file_format txt_format = {
    .name = "txt",
    .label = ".txt",
    .holds = HOLDS_FLAT_WEIGHTS,
    .endings = {".txt"},
    .trusts_name = true,
    .dense = &(const dense_ops){.read = read_txt, .write = write_txt, .read_values = read_text},
    .as_data = &csv_format,
};
