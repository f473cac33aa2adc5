/* BPtrain's .wts file: dense layers as MATLAB level 4 matrices, `weights12`, `bias2`, `weights23`, ... They
 * may also be the doubles that MATLAB and SciPy save by default. */
#include "base/memory.h"
#include "src/formats/encoding/element.h"
#include "src/formats/weights/dense.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { TYPE_DOUBLE = 0, TYPE_FLOAT = 10, MAX_NAME = 64 };

/* As stored. The name follows, and then the values in column-major order. */
typedef struct {
  int32_t type, rows, columns, imaginary, name_bytes;
} record_header;

typedef struct {
  record_header header;
  char name[MAX_NAME];
  element element;
  int64_t offset, count; /* of its values */
} record;

/* Whether these `bytes`, at least 20, start with a named matrix. */
static bool starts_record(const uint8_t *head, size_t bytes) {
  record_header h;
  memcpy(&h, head, sizeof h);
  if ((h.type != TYPE_FLOAT && h.type != TYPE_DOUBLE) || h.rows < 1 || h.columns < 1 || h.imaginary ||
      h.name_bytes < 2 || h.name_bytes > MAX_NAME || sizeof h + (size_t)h.name_bytes > bytes)
    return false;
  return isalpha(head[sizeof h]) && head[sizeof h + (size_t)h.name_bytes - 1] == '\0';
}

/* Reads the record at `*offset`, and moves past it. */
static dt_status next_record(const file_reader *file, int64_t *offset, record *r) {
  uint8_t head[sizeof r->header + MAX_NAME];
  DT_TRY(file_read_at(file, *offset, &r->header, sizeof r->header));
  size_t bytes = sizeof r->header;
  if (r->header.name_bytes > 0 && r->header.name_bytes <= MAX_NAME) bytes += (size_t)r->header.name_bytes;
  DT_TRY(file_read_at(file, *offset, head, bytes));
  if (!starts_record(head, bytes))
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s has no MATLAB level 4 matrix of real numbers at byte %lld. Copy it again, or save it with -v4.",
        file->path, (long long)*offset);
  memcpy(r->name, head + sizeof r->header, (size_t)r->header.name_bytes);
  r->element = (element){.type = r->header.type == TYPE_FLOAT ? STORED_F32 : STORED_F64};
  r->offset = *offset + (int64_t)bytes;
  r->count = (int64_t)r->header.rows * r->header.columns;
  if (r->count > (file->bytes - r->offset) / element_bytes(r->element))
    return DT_FAIL(DT_BAD_INPUT, "%s is cut off inside %s. Copy or make it again.", file->path, r->name);
  *offset = r->offset + r->count * element_bytes(r->element);
  return DT_OK;
}

/* Fills in the stack's shapes, and two records for each layer. */
static dt_status list_layers(const file_reader *file, dense_stack *stack, record records[][2]) {
  int64_t offset = 0;
  do {
    if (stack->count == DENSE_MAX_LAYERS)
      return DT_FAIL(DT_BAD_INPUT, "%s has more layers than the limit of %d.", file->path, DENSE_MAX_LAYERS);
    record *weights = &records[stack->count][0], *biases = weights + 1;
    DT_TRY(next_record(file, &offset, weights));
    DT_TRY(next_record(file, &offset, biases));
    dense_layer l = {.inputs = weights->header.columns, .outputs = weights->header.rows};
    if (biases->count != l.outputs || (stack->count && l.inputs != stack->layers[stack->count - 1].outputs))
      return DT_FAIL(DT_BAD_INPUT,
                     "%s: %s (%d x %d) and %s (%d x %d) are not the next layer. Save weights12 (outputs x "
                     "inputs), bias2, weights23 and so on, in that order.",
                     file->path, weights->name, l.outputs, l.inputs, biases->name, biases->header.rows,
                     biases->header.columns);
    stack->layers[stack->count++] = l;
  } while (offset < file->bytes);
  return DT_OK;
}

static dt_status read_record(const file_reader *file, const record *r, float *to) {
  return element_read_floats(file, r->offset, r->element, (size_t)r->count, r->name, to);
}

static dt_status read_layer(const file_reader *file, const record pair[2], dense_layer l, float *to) {
  float *stored;
  DT_TRY(DT_NEW(stored, dense_weights(l)));
  dt_status status = read_record(file, &pair[0], stored);
  if (status == DT_OK) dense_transpose(stored, l.inputs, l.outputs, to);
  free(stored);
  DT_TRY(status);
  return read_record(file, &pair[1], to + dense_weights(l));
}

static dt_status read_stack(const char *path, dense_stack *stack) {
  *stack = (dense_stack){0};
  file_reader file;
  DT_TRY(file_open(path, &file));
  record records[DENSE_MAX_LAYERS][2];
  dt_status status;
  DT_TRY_GOTO(list_layers(&file, stack, records));
  DT_TRY_GOTO(DT_NEW(stack->values, dense_stack_parameters(stack)));
  float *to = stack->values;
  for (int i = 0; i < stack->count; i++) {
    DT_TRY_GOTO(read_layer(&file, records[i], stack->layers[i], to));
    to += dense_weights(stack->layers[i]) + (size_t)stack->layers[i].outputs;
  }
done:
  file_close(&file);
  return status;
}

static dt_status write_record(file_writer *writer, const char *name, int rows, int columns,
                              const float *values) {
  record_header header = {TYPE_FLOAT, rows, columns, 0, (int32_t)strlen(name) + 1};
  DT_TRY(file_write(writer, &header, sizeof header));
  DT_TRY(file_write(writer, name, (size_t)header.name_bytes));
  return file_write(writer, values, (size_t)rows * (size_t)columns * sizeof *values);
}

static dt_status write_layer(file_writer *writer, int number, dense_layer l, const float *values) {
  float *stored;
  DT_TRY(DT_NEW(stored, dense_weights(l)));
  dense_transpose(values, l.outputs, l.inputs, stored);
  char name[MAX_NAME];
  snprintf(name, sizeof name, "weights%d%d", number, number + 1);
  dt_status status = write_record(writer, name, l.outputs, l.inputs, stored);
  free(stored);
  DT_TRY(status);
  snprintf(name, sizeof name, "bias%d", number + 1);
  return write_record(writer, name, 1, l.outputs, values + dense_weights(l));
}

static dt_status write_stack(const char *path, const dense_stack *stack) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  dt_status status = DT_OK;
  const float *values = stack->values;
  for (int i = 0; i < stack->count && status == DT_OK; i++) {
    status = write_layer(&writer, i + 1, stack->layers[i], values);
    values += dense_weights(stack->layers[i]) + (size_t)stack->layers[i].outputs;
  }
  return file_finish(&writer, status);
}

static format_match match(const file_head *head) {
  return starts_record(head->bytes, sizeof head->bytes) ? MATCH_CERTAIN : MATCH_NONE;
}

const file_format wts_format = {
    .name = "wts",
    .label = ".wts",
    .holds = HOLDS_DENSE_LAYERS,
    .endings = {".wts", ".mat"},
    .match = match,
    .trusts_name = true,
    .dense = &(const dense_ops){.read = read_stack, .write = write_stack},
};
