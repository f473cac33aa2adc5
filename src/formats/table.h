/* A table: the rows of a pfile, an IDX file (plain or gzip), a .npy file or an HTK file, told apart by
 * content.
 *
 * Opening checks the header against the file's size and reads no rows, except that a gzip file is unpacked
 * into memory and a pfile without an index is scanned for its sentences. */
#pragma once

#include "base/error.h"
#include "base/type.h"
#include "src/formats/format.h"

#include <stdbool.h>
#include <stdint.h>

enum {
  TABLE_MAX_RANK = 3,        /* of a row: channels, height, width */
  TABLE_MAX_WIDTH = 1 << 24, /* values in a row */
};

typedef enum {
  ELEMENT_BYTE,    /* unsigned 8-bit */
  ELEMENT_INTEGER, /* any other integer, or a boolean */
  ELEMENT_REAL,
} element_kind;

/* What one row holds. */
typedef struct {
  int rank; /* 0 in a one-dimensional file */
  int dims[TABLE_MAX_RANK];
  int width; /* the product of `dims`: at least 1 */
  element_kind kind;
} row_form;

enum { ROW_TEXT_BYTES = 12 * TABLE_MAX_RANK };

/* "784" or "3x6x6". Returns `text`. */
const char *row_form_format(row_form row, char text[ROW_TEXT_BYTES]);

typedef struct table_storage table_storage;

typedef struct {
  const char *path;
  file_format format;
  const char *element; /* as stored, for people: "float32", "uint8", ... */
  bool exceeds_float;  /* that type has values which float32 rounds */
  int64_t rows;        /* may be 0 */
  row_form row;
  /* Sentence s is rows starts[s] .. starts[s + 1] - 1, and may be empty. Only a pfile marks its sentences:
   * any other file is one sentence. */
  int64_t sentences;
  const int64_t *starts;
  int label_columns; /* a pfile's. Its rows are its features or, if it has none, these labels. */
  bool by_columns;   /* Fortran order: the first index varies fastest, so short reads are slow */
  table_storage *storage;
} table;

dt_status table_open(const char *path, table **out);
void table_close(table *t); /* takes NULL */

/* From now on the rows of a pfile with label columns are those labels, not its features. */
void table_use_labels(table *t);

/* Reads rows first .. first + count - 1 into `to`, as [count][row.width] in C order. Any thread.
 *   DT_F32  any table. A value that is not finite is refused with its row. So with DT_F64.
 *   DT_I32  any table. A value that is not a 32-bit whole number is refused with its row.
 *   DT_U8   a table of ELEMENT_BYTE. */
dt_status table_read(const table *t, int64_t first, int64_t count, dt_type type, void *to);

/* ---- Writing, row by row. The file is replaced atomically at the end. ---- */

typedef struct {
  file_format format;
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
