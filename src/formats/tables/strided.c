#include "src/formats/tables/strided.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
  PIECE_BYTES = 128 << 10, /* read at a time: still in the core's cache when it is converted */
  COLUMN_ROWS = 4096,      /* read at a time from a column in Fortran order */
};

/* ---- Opening ---- */

dt_status strided_open(table *t, dt_status (*read_header)(table *t)) {
  strided *s;
  DT_TRY(DT_NEW(s, 1));
  t->state = s;
  DT_TRY(file_open(t->path, &s->file));
  DT_TRY(read_header(t));
  return table_file_watch(&s->file, &s->watch);
}

void strided_close(table *t) {
  strided *s = strided_of(t);
  if (!s) return;
  file_close(&s->file);
  free(s->unpacked);
  free(s);
}

dt_status strided_set_shape(table *t, const uint64_t *dims, int rank) {
  strided *s = strided_of(t);
  DT_TRY(table_set_shape(t, s->element, dims, rank));
  s->row_bytes = (int64_t)t->row.width * element_bytes(s->element);
  return DT_OK;
}

dt_status strided_check_size(const table *t, int extra) {
  const strided *s = strided_of(t);
  int64_t needed = s->offset + t->rows * s->row_bytes + extra, found = s->file.bytes;
  if (found == needed) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is %s: it has %lld bytes, but its %lld rows take %lld. Copy or make it again.", t->path,
                 found < needed ? "cut off" : "longer than its header says", (long long)found,
                 (long long)t->rows, (long long)needed);
}

/* ---- Reading ---- */

static dt_status fetch(const table *t, int64_t offset, void *to, size_t bytes) {
  strided *s = strided_of(t);
  if (!s->unpacked) return table_file_read(&s->file, &s->watch, offset, to, bytes);
  memcpy(to, s->unpacked + offset, bytes);
  return DT_OK;
}

/* Converts `rows` stored rows, of which the first is row `first`. */
static dt_status convert_rows(const table *t, const uint8_t *stored, int64_t first, int64_t rows,
                              dt_type type, uint8_t *to) {
  const strided *s = strided_of(t);
  int64_t width = t->row.width, bytes = element_bytes(s->element);
  int64_t run_rows =
      s->row_bytes == width * bytes ? rows : 1; /* rows with nothing between them are one run */
  for (int64_t row = 0; row < rows; row += run_rows)
    DT_TRY(table_convert_rows(t, s->element, stored + row * s->row_bytes + s->skip, first + row, run_rows,
                              type, to + row * width * (int64_t)type_bytes(type)));
  return DT_OK;
}

static dt_status read_by_rows(const table *t, int64_t first, int64_t count, dt_type type, uint8_t *to) {
  const strided *s = strided_of(t);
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

/* Fills one column of at most COLUMN_ROWS rows. */
static dt_status read_column(const table *t, int column, int64_t first, size_t rows, dt_type type,
                             uint8_t *to) {
  const strided *s = strided_of(t);
  uint8_t stored[COLUMN_ROWS * sizeof(double)];
  double converted[COLUMN_ROWS]; /* or any narrower type */
  size_t bytes = (size_t)element_bytes(s->element), width = (size_t)t->row.width;
  DT_TRY(fetch(t, s->offset + (row_form_fortran_place(&t->row, column) * t->rows + first) * (int64_t)bytes,
               stored, rows * bytes));
  size_t good = element_convert(s->element, stored, rows, type, converted);
  if (good < rows)
    return table_refuse_value(t, element_value(s->element, stored + good * bytes), type,
                              first + (int64_t)good, column);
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

dt_status strided_read(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  return (strided_of(t)->by_columns ? read_by_columns : read_by_rows)(t, first, count, type, to);
}
