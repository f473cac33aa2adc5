/* Prints `name: value` lines as it reads, and ends with `whole: yes` once every byte has been checked. */
#include "base/integer.h"
#include "base/memory.h"
#include "src/cli/commands.h"
#include "src/formats/weights/dense.h"
#include "src/model/model_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  float least, most;
  double sum;
  size_t count;
} summary;

static void summary_add(summary *s, const float *values, size_t count) {
  if (s->count == 0 && count) s->least = s->most = values[0];
  for (size_t i = 0; i < count; i++) {
    if (values[i] < s->least) s->least = values[i];
    if (values[i] > s->most) s->most = values[i];
    s->sum += values[i];
  }
  s->count += count;
}

static void summary_print(const char *name, const summary *s) {
  if (s->count) printf("%s: from %g to %g, mean %g\n", name, s->least, s->most, s->sum / (double)s->count);
}

static void print_values(const char *name, const float *values, size_t count) {
  summary s = {0};
  summary_add(&s, values, count);
  summary_print(name, &s);
}

static void print_parameters(const float *values, size_t count) {
  printf("parameters: %zu\n", count);
  print_values("values", values, count);
}

/* ---- Data ---- */

static dt_status print_rows(const char *name, const table *t) {
  int64_t piece_rows = divide_up(1 << 20, t->row.width);
  float *piece;
  DT_TRY(DT_NEW(piece, (size_t)(piece_rows * t->row.width)));
  summary s = {0};
  dt_status status = DT_OK;
  for (int64_t first = 0; first < t->rows; first += piece_rows) {
    int64_t rows = min64(piece_rows, t->rows - first);
    DT_TRY_GOTO(table_read(t, first, rows, DT_F32, piece));
    summary_add(&s, piece, (size_t)(rows * t->row.width));
  }
  summary_print(name, &s);
done:
  free(piece);
  return status;
}

static void print_sentences(const table *t) {
  int64_t shortest = t->rows, longest = 0;
  for (int64_t s = 0; s < t->sentences; s++) {
    shortest = min64(shortest, t->starts[s + 1] - t->starts[s]);
    longest = max64(longest, t->starts[s + 1] - t->starts[s]);
  }
  printf("sentences: %" PRId64 ", of %" PRId64 " to %" PRId64 " frames\n", t->sentences, shortest, longest);
  printf("label columns: %d\n", t->label_columns);
}

static dt_status inspect_table(const char *path) {
  table *t;
  DT_TRY(table_open_with(path, &(table_request){.surveys = true}, &t));
  char dims[ROW_TEXT_BYTES];
  printf("rows: %" PRId64 "\nrow shape: %s\ntype: %s\n", t->rows, row_form_format(t->row, dims), t->element);
  for (int c = 0; c < t->columns.count; c++)
    printf("%s%s%s", c ? ", " : "columns: ", t->columns.items[c], c + 1 < t->columns.count ? "" : "\n");
  if (t->format->marks_sentences) print_sentences(t);
  dt_status status = print_rows("values", t);
  if (status == DT_OK && t->label_columns && t->row.kind == ELEMENT_REAL) {
    table_use_labels(t);
    status = print_rows("labels", t);
  }
  table_close(t);
  return status;
}

static dt_status inspect_norm(const char *path) {
  norm statistics;
  DT_TRY(norm_read(path, 0, &statistics));
  printf("columns: %d\n", statistics.width);
  print_values("means", statistics.mean, (size_t)statistics.width);
  print_values("reciprocal deviations", statistics.scale, (size_t)statistics.width);
  norm_free(&statistics);
  return DT_OK;
}

/* ---- Weights ---- */

static dt_status inspect_layers(const char *path, const file_format *format) {
  dense_stack stack;
  dt_status status = format->dense->read(path, &stack);
  if (status == DT_OK) {
    printf("layersizes: %d", stack.layers[0].inputs);
    for (int i = 0; i < stack.count; i++) printf(",%d", stack.layers[i].outputs);
    printf("\n");
    print_parameters(stack.values, dense_stack_parameters(&stack));
  }
  free(stack.values);
  return status;
}

static dt_status inspect_flat(const char *path, const file_format *format) {
  float *values;
  size_t count;
  dt_status status = format->dense->read_values(path, &values, &count);
  if (status == DT_OK) print_parameters(values, count);
  free(values);
  return status;
}

static void print_header(const safetensors *file) {
  const char *key;
  json_t *value;
  json_object_foreach(file->metadata, key, value) {
    const char *text = json_string_value(value);
    bool is_long_array = text[0] == '[' && strlen(text) > 60;
    if (strcmp(key, "format") != 0) printf(is_long_array ? "%s: %.60s...\n" : "%s: %s\n", key, text);
  }
  for (const tensor *t = file->tensors; t < file->tensors + file->count; t++) {
    char dims[TENSOR_TEXT_BYTES];
    printf("tensor %s: %s %s\n", t->name, t->dtype, tensor_format_shape(t, dims));
  }
}

static dt_status inspect_safetensors(const char *path) {
  safetensors file;
  model m = {0};
  dt_status status;
  DT_TRY_GOTO(safetensors_open(path, &file));
  bool is_checkpoint = safetensors_text(&file, "state.version");
  printf("holds: %s\n", is_checkpoint        ? "a checkpoint"
                        : model_is_in(&file) ? "a model"
                                             : "tensors, with no description of a net");
  print_header(&file);
  if (is_checkpoint && !file.has_checksum)
    DT_TRY_GOTO(DT_FAIL(DT_BAD_INPUT, "%s is damaged: it is a checkpoint without a checksum.", path));
  if (!model_is_in(&file)) goto done;
  DT_TRY_GOTO(model_from_safetensors(&file, &m));
  print_parameters(m.parameters, m.net.parameters);
done:
  model_free(&m);
  safetensors_close(&file);
  return status;
}

static dt_status inspect(const char *path, const file_format *format) {
  switch (format->holds) {
  case HOLDS_ROWS: return inspect_table(path);
  case HOLDS_STATISTICS: return inspect_norm(path);
  case HOLDS_TENSORS: return inspect_safetensors(path);
  case HOLDS_DENSE_LAYERS: return inspect_layers(path, format);
  case HOLDS_FLAT_WEIGHTS: return inspect_flat(path, format);
  case HOLDS_FOREIGN: break; /* format_detect has refused it */
  }
  return DT_FAIL(DT_FAILED, "%s cannot be inspected.", path);
}

dt_status command_inspect(config *settings, comm *ranks) {
  (void)ranks;
  const char *path = settings->operands[0];
  const file_format *format;
  DT_TRY(format_detect(path, &format));
  printf("format: %s\n", format->name);
  dt_status status = inspect(path, format);
  bool has_no_sizes = format->holds == HOLDS_FLAT_WEIGHTS;
  printf("whole: %s\n", status != DT_OK ? "no"
                        : has_no_sizes  ? "unknown, as the format records no sizes"
                                        : "yes");
  fflush(stdout); /* before the message that says why not */
  return status;
}
