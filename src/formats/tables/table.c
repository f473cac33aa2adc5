#include "src/formats/tables/table.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

const char *row_form_format(row_form row, char text[ROW_TEXT_BYTES]) {
  int used = snprintf(text, ROW_TEXT_BYTES, "%d", row.rank ? row.dims[0] : 1);
  for (int axis = 1; axis < row.rank; axis++)
    used += snprintf(text + used, ROW_TEXT_BYTES - (size_t)used, "x%d", row.dims[axis]);
  return text;
}

int64_t row_form_fortran_place(const row_form *row, int column) {
  int64_t place = 0;
  for (int axis = row->rank - 1; axis >= 0; axis--) {
    place = place * row->dims[axis] + column % row->dims[axis];
    column /= row->dims[axis];
  }
  return place;
}

/* ---- Opening ---- */

dt_status table_set_shape(table *t, element e, const uint64_t *dims, int rank) {
  const uint64_t max_values = (uint64_t)1 << 56;
  if (rank < 1 || rank > TABLE_MAX_RANK + 1)
    return DT_FAIL(DT_BAD_INPUT, "%s has %d dimensions. Save it with 1 to %d, rows first.", t->path, rank,
                   TABLE_MAX_RANK + 1);
  uint64_t width = 1;
  for (int i = 1; i < rank; i++) {
    if (dims[i] == 0) return DT_FAIL(DT_BAD_INPUT, "%s has rows of no values. Make it again.", t->path);
    if (dims[i] > TABLE_MAX_WIDTH / width)
      return DT_FAIL(DT_BAD_INPUT,
                     "%s has rows wider than the limit of %d values. Check that rows come first.", t->path,
                     TABLE_MAX_WIDTH);
    width *= dims[i];
    t->row.dims[i - 1] = (int)dims[i];
  }
  if (dims[0] > max_values / width)
    return DT_FAIL(DT_BAD_INPUT, "%s is damaged: its header claims %llu rows. Copy or make it again.",
                   t->path, (unsigned long long)dims[0]);
  t->rows = (int64_t)dims[0];
  t->row.rank = rank - 1;
  t->row.width = (int)width;
  t->row.kind = e.type == STORED_U8 ? ELEMENT_BYTE : e.type < STORED_F16 ? ELEMENT_INTEGER : ELEMENT_REAL;
  t->element = element_name(e);
  t->exceeds_float = element_exceeds_float(e);
  return DT_OK;
}

static dt_status refuse_as_data(const char *path, const file_format *format) {
  char list[FORMAT_LIST_BYTES];
  return DT_FAIL(DT_BAD_INPUT, "%s is a %s file, not data. Give %s.", path, format->name,
                 format_list(format_holds_rows, list));
}

dt_status table_allocate(const char *path, const file_format *format, table **out) {
  DT_TRY(DT_NEW(*out, 1));
  (*out)->format = format;
  DT_TRY(DT_NEW((*out)->path, strlen(path) + 1));
  memcpy((*out)->path, path, strlen(path) + 1);
  return DT_OK;
}

static dt_status default_to_one_sentence(table *t) {
  if (t->starts) return DT_OK;
  DT_TRY(DT_NEW(t->starts, 2));
  t->starts[1] = t->rows;
  t->sentences = 1;
  return DT_OK;
}

dt_status table_attach_targets(table *t) {
  DT_TRY(table_allocate(t->path, t->format, &t->targets));
  t->targets->rows = t->rows;
  return default_to_one_sentence(t->targets);
}

static dt_status open_as(const char *path, const file_format *format, const table_request *request,
                         table **out) {
  DT_TRY(table_allocate(path, format, out));
  table *t = *out;
  t->reader = format->reader;
  t->request = request;
  dt_status status = t->reader->open(t);
  t->request = NULL;
  return status == DT_OK ? default_to_one_sentence(t) : status;
}

static dt_status open_wanted(const char *path, const table_request *request, table **out) {
  const file_format *format;
  DT_TRY(format_detect(path, &format));
  if (format->as_data) format = format->as_data;
  if (!format_holds_rows(format)) return refuse_as_data(path, format);
  DT_TRY(open_as(path, format, request, out));
  table *t = *out;
  if (request->wants == WANTS_TARGETS && t->targets) {
    *out = t->targets;
    t->targets = NULL;
    table_close(t);
  } else if (request->wants == WANTS_BOTH && t->label_columns > 0 && t->row.kind == ELEMENT_REAL) {
    DT_TRY(open_as(path, format, request, &t->targets));
    table_use_labels(t->targets);
  }
  return DT_OK;
}

dt_status table_open_with(const char *path, const table_request *request, table **out) {
  *out = NULL;
  dt_status status = open_wanted(path, request, out);
  if (status != DT_OK) {
    table_close(*out);
    *out = NULL;
  }
  return status;
}

void table_close(table *t) {
  while (t) {
    table *targets = t->targets;
    if (t->reader) t->reader->close(t);
    names_free(&t->columns);
    names_free(&t->classes);
    names_free(&t->row_names);
    free(t->starts);
    free((void *)t->sentence_names);
    free(t->path);
    free(t);
    t = targets;
  }
}

void table_use_labels(table *t) {
  if (t->label_columns > 0) t->reader->use_labels(t);
}

/* ---- Reading ---- */

dt_status table_refuse_value(const table *t, double value, dt_type type, int64_t row, int64_t column) {
  if (value != value)
    return DT_FAIL(DT_BAD_INPUT, "%s has NaN in row %lld, column %lld (from 0). Mend or remove that row.",
                   t->path, (long long)row, (long long)column);
  return DT_FAIL(DT_BAD_INPUT,
                 "%s has %.10g in row %lld, column %lld (from 0), which is not %s. Mend or remove that row.",
                 t->path, value, (long long)row, (long long)column,
                 type == DT_I32 ? "a 32-bit whole number" : "a finite float32");
}

dt_status table_convert_rows(const table *t, element e, const void *stored, int64_t first, int64_t rows,
                             dt_type type, void *to) {
  int64_t width = t->row.width, good = (int64_t)element_convert(e, stored, (size_t)(rows * width), type, to);
  if (good == rows * width) return DT_OK;
  return table_refuse_value(t, element_value(e, (const char *)stored + good * element_bytes(e)), type,
                            first + good / width, good % width);
}

dt_status table_read(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  if (first < 0 || count < 0 || count > t->rows - first)
    return DT_FAIL(DT_BAD_INPUT, "%s has %lld rows, so %lld cannot be read from row %lld on.", t->path,
                   (long long)t->rows, (long long)count, (long long)first);
  if (type == DT_BF16 || (type == DT_U8 && t->row.kind != ELEMENT_BYTE))
    return DT_FAIL(DT_BAD_INPUT, "%s holds %s values, which cannot be narrowed.", t->path, t->element);
  return t->reader->read(t, first, count, type, to);
}
