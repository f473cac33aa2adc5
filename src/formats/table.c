#include "src/formats/table.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/formats/table_storage.h"

#include <stdlib.h>
#include <string.h>

enum {
  PIECE_BYTES = 128 << 10, /* read at a time: still in the core's cache when it is converted */
  COLUMN_ROWS = 4096,      /* read at a time from a column in Fortran order */
};

const char *row_form_format(row_form row, char text[ROW_TEXT_BYTES]) {
  int used = snprintf(text, ROW_TEXT_BYTES, "%d", row.rank ? row.dims[0] : 1);
  for (int axis = 1; axis < row.rank; axis++)
    used += snprintf(text + used, ROW_TEXT_BYTES - (size_t)used, "x%d", row.dims[axis]);
  return text;
}

/* ---- Opening ---- */

dt_status table_set_shape(table *t, const uint64_t *dims, int rank) {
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
  element e = t->storage->element;
  t->rows = (int64_t)dims[0];
  t->row.rank = rank - 1;
  t->row.width = (int)width;
  t->row.kind = e.type == STORED_U8 ? ELEMENT_BYTE : e.type < STORED_F16 ? ELEMENT_INTEGER : ELEMENT_REAL;
  t->element = element_name(e);
  t->exceeds_float = element_exceeds_float(e);
  t->storage->row_bytes = (int64_t)width * element_bytes(e);
  return DT_OK;
}

dt_status table_check_size(const table *t, int extra) {
  int64_t needed = t->storage->offset + t->rows * t->storage->row_bytes + extra,
          found = t->storage->file.bytes;
  if (found == needed) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is %s: it has %lld bytes, but its %lld rows take %lld. Copy or make it again.", t->path,
                 found < needed ? "cut off" : "longer than its header says", (long long)found,
                 (long long)t->rows, (long long)needed);
}

static dt_status read_header(const char *path, table *t) {
  DT_TRY(format_detect(path, &t->format));
  DT_TRY(DT_NEW(t->storage, 1));
  DT_TRY(file_open(path, &t->storage->file));
  t->path = t->storage->file.path;
  switch (t->format) {
  case FORMAT_PFILE: DT_TRY(pfile_open(t)); break;
  case FORMAT_IDX: DT_TRY(idx_open(t)); break;
  case FORMAT_NPY: DT_TRY(npy_open(t)); break;
  case FORMAT_HTK: DT_TRY(htk_open(t)); break;
  default: return format_refuse_as_data(path, t->format);
  }
  if (!t->storage->starts) {
    DT_TRY(DT_NEW(t->storage->starts, 2));
    t->storage->starts[1] = t->rows;
    t->sentences = 1;
  }
  t->starts = t->storage->starts;
  return table_file_watch(&t->storage->file, &t->storage->watch);
}

dt_status table_open(const char *path, table **out) {
  DT_TRY(DT_NEW(*out, 1));
  dt_status status = read_header(path, *out);
  if (status != DT_OK) {
    table_close(*out);
    *out = NULL;
  }
  return status;
}

void table_close(table *t) {
  if (t && t->storage) {
    file_close(&t->storage->file);
    free(t->storage->unpacked);
    free(t->storage->starts);
    free(t->storage);
  }
  free(t);
}

void table_use_labels(table *t) {
  if (t->label_columns == 0) return;
  t->storage->element.type = STORED_I32;
  t->storage->skip = t->storage->label_skip;
  t->element = element_name(t->storage->element);
  t->row = (row_form){.rank = t->label_columns > 1,
                      .dims = {t->label_columns},
                      .width = t->label_columns,
                      .kind = ELEMENT_INTEGER};
}

/* ---- Reading ---- */

static dt_status fetch(const table *t, int64_t offset, void *to, size_t bytes) {
  table_storage *s = t->storage;
  if (!s->unpacked) return table_file_read(&s->file, &s->watch, offset, to, bytes);
  memcpy(to, s->unpacked + offset, bytes);
  return DT_OK;
}

static dt_status refuse_value(const table *t, const void *stored, dt_type type, int64_t row, int64_t column) {
  double value = element_value(t->storage->element, stored);
  if (value != value)
    return DT_FAIL(DT_BAD_INPUT, "%s has NaN in row %lld, column %lld (from 0). Mend or remove that row.",
                   t->path, (long long)row, (long long)column);
  return DT_FAIL(DT_BAD_INPUT,
                 "%s has %.10g in row %lld, column %lld (from 0), which is not %s. Mend or remove that row.",
                 t->path, value, (long long)row, (long long)column,
                 type == DT_I32 ? "a 32-bit whole number" : "a finite float32");
}

/* Converts `rows` stored rows, of which the first is row `first`. */
static dt_status convert_rows(const table *t, const uint8_t *stored, int64_t first, int64_t rows,
                              dt_type type, uint8_t *to) {
  const table_storage *s = t->storage;
  int64_t width = t->row.width, bytes = element_bytes(s->element);
  int64_t run_rows =
      s->row_bytes == width * bytes ? rows : 1; /* rows with nothing between them are one run */
  for (int64_t row = 0; row < rows; row += run_rows) {
    const uint8_t *run = stored + row * s->row_bytes + s->skip;
    int64_t good = (int64_t)element_convert(s->element, run, (size_t)(run_rows * width), type,
                                            to + row * width * (int64_t)type_bytes(type));
    if (good < run_rows * width)
      return refuse_value(t, run + good * bytes, type, first + row + good / width, good % width);
  }
  return DT_OK;
}

static dt_status read_by_rows(const table *t, int64_t first, int64_t count, dt_type type, uint8_t *to) {
  const table_storage *s = t->storage;
  int64_t piece_rows = min64(count, max64(PIECE_BYTES / s->row_bytes, 1));
  uint8_t *piece;
  DT_TRY(DT_NEW(piece, (size_t)(piece_rows * s->row_bytes)));
  dt_status status = DT_OK;
  for (int64_t row = 0; row < count; row += piece_rows) {
    int64_t rows = min64(count - row, piece_rows);
    DT_TRY_GOTO(fetch(t, s->offset + (first + row) * s->row_bytes, piece, (size_t)(rows * s->row_bytes)));
    DT_TRY_GOTO(
        convert_rows(t, piece, first + row, rows, type, to + row * t->row.width * (int64_t)type_bytes(type)));
  }
done:
  free(piece);
  return status;
}

/* The place in Fortran order of a row's column, which is numbered in C order. */
static int64_t fortran_column(const row_form *row, int column) {
  int64_t place = 0;
  for (int axis = row->rank - 1; axis >= 0; axis--) {
    place = place * row->dims[axis] + column % row->dims[axis];
    column /= row->dims[axis];
  }
  return place;
}

/* Fills one column of at most COLUMN_ROWS rows. */
static dt_status read_column(const table *t, int column, int64_t first, size_t rows, dt_type type,
                             uint8_t *to) {
  const table_storage *s = t->storage;
  uint8_t stored[COLUMN_ROWS * sizeof(double)];
  double converted[COLUMN_ROWS]; /* or any narrower type */
  size_t bytes = (size_t)element_bytes(s->element), width = (size_t)t->row.width;
  DT_TRY(fetch(t, s->offset + (fortran_column(&t->row, column) * t->rows + first) * (int64_t)bytes, stored,
               rows * bytes));
  size_t good = element_convert(s->element, stored, rows, type, converted);
  if (good < rows) return refuse_value(t, stored + good * bytes, type, first + (int64_t)good, column);
  for (size_t row = 0; row < rows; row++) {
    size_t place = row * width + column;
    if (type == DT_U8)
      to[place] = stored[row];
    else if (type == DT_F64)
      memcpy(to + place * sizeof(double), converted + row, sizeof(double));
    else
      memcpy(to + place * sizeof(float), (char *)converted + row * sizeof(float), sizeof(float));
  }
  return DT_OK;
}

static dt_status read_by_columns(const table *t, int64_t first, int64_t count, dt_type type, uint8_t *to) {
  for (int64_t row = 0; row < count; row += COLUMN_ROWS) {
    size_t rows = (size_t)min64(count - row, COLUMN_ROWS);
    for (int column = 0; column < t->row.width; column++)
      DT_TRY(read_column(t, column, first + row, rows, type,
                         to + row * t->row.width * (int64_t)type_bytes(type)));
  }
  return DT_OK;
}

dt_status table_read(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  if (first < 0 || count < 0 || count > t->rows - first)
    return DT_FAIL(DT_BAD_INPUT, "%s has %lld rows, so %lld cannot be read from row %lld on.", t->path,
                   (long long)t->rows, (long long)count, (long long)first);
  if (type == DT_BF16 || (type == DT_U8 && t->row.kind != ELEMENT_BYTE))
    return DT_FAIL(DT_BAD_INPUT, "%s holds %s values, which cannot be narrowed.", t->path, t->element);
  return (t->by_columns ? read_by_columns : read_by_rows)(t, first, count, type, to);
}
