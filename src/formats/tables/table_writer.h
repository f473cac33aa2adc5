/* Writing a table, row by row. The file is replaced atomically at the end. */
#pragma once

#include "base/file.h"
#include "src/formats/tables/table.h"

typedef struct {
  const file_format *format;
  row_form row;    /* stored as uint8, int32 or float32. A pfile holds ELEMENT_INTEGER as label columns, and
                      ELEMENT_BYTE as features; HTK holds everything as float32. */
  int64_t rows;    /* that will be appended; a pfile needs no count */
  bool as_doubles; /* .npy only: ELEMENT_REAL is appended and stored as float64 */
  bool little_endian; /* HTK only */
} table_layout;

typedef struct table_writer table_writer;

/* An IDX file whose name ends in .gz is compressed. */
dt_status table_create(const char *path, const table_layout *layout, table_writer **writer);

/* Adds [count][row.width] values: uint8_t, int32_t or float, by the row's kind. */
dt_status table_append(table_writer *writer, const void *values, int64_t count);

/* Ends a pfile's sentence; other formats ignore it. Rows left over at the end make a last sentence. */
dt_status table_end_sentence(table_writer *writer);

/* Frees the writer, which may be NULL. The file is published only if `status` is DT_OK. Returns the first
 * failure. */
dt_status table_finish(table_writer *writer, dt_status status);

/* ---- For a format's file ---- */

struct table_writer {
  table_layout layout;
  file_writer file;
  int64_t rows;    /* appended so far */
  uint32_t *words; /* what table_encode_row returns */
  void *state;     /* the format's own */
};

typedef struct table_writer_ops {
  int64_t max_rows;
  bool floats_only;
  dt_status (*start)(table_writer *w); /* the file is open and empty */
  dt_status (*append)(table_writer *w, const void *values, int64_t count);
  dt_status (*end_sentence)(table_writer *w); /* only for a format that marks them */
  /* Optional. Ends the file if `status` is DT_OK, and frees the state. Returns the first failure. */
  dt_status (*finish)(table_writer *w, dt_status status);
} table_writer_ops;

/* Of a row as it is appended. */
size_t table_layout_row_bytes(const table_layout *layout);

/* One of the appended rows as [row.width] four-byte words, which last until the next call. `as_floats` is for
 * a format that cannot hold the row's own kind, and rows of bytes need it. */
const uint32_t *table_encode_row(table_writer *w, const void *values, int64_t row, bool as_floats,
                                 bool big_endian);
