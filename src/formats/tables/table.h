/* A table: the rows of a data file, in any format that holds them.
 *
 * Opening checks the header against the file's size and reads no rows, except that a gzip file is unpacked
 * into memory and a pfile without an index is scanned for its sentences. */
#pragma once

#include "base/error.h"
#include "base/type.h"
#include "src/formats/encoding/element.h"
#include "src/formats/encoding/row.h"
#include "src/formats/registry.h"

#include <stdbool.h>
#include <stdint.h>

enum { ROW_TEXT_BYTES = 12 * TABLE_MAX_RANK };

/* "784" or "3x6x6". Returns `text`. */
const char *row_form_format(row_form row, char text[ROW_TEXT_BYTES]);

typedef struct {
  char *path;
  const file_format *format;
  const char *element; /* as stored, for people: "float32", "uint8", ... */
  bool exceeds_float;  /* that type has values which float32 rounds */
  int64_t rows;        /* may be 0 */
  row_form row;
  /* Sentence s is rows starts[s] .. starts[s + 1] - 1, and may be empty. One sentence, unless the format
   * marks them. */
  int64_t sentences;
  int64_t *starts;
  int label_columns; /* a pfile's. Its rows are its features or, if it has none, these labels. */
  bool by_columns;   /* Fortran order: the first index varies fastest, so short reads are slow */
  void *state;       /* the format's own */
} table;

dt_status table_open(const char *path, table **out);
void table_close(table *t); /* takes NULL */

/* From now on the rows of a table with label columns are those labels, not its features. */
void table_use_labels(table *t);

/* Reads rows first .. first + count - 1 into `to`, as [count][row.width] in C order. Any thread.
 *   DT_F32  any table. A value that is not finite is refused with its row. So with DT_F64.
 *   DT_I32  any table. A value that is not a 32-bit whole number is refused with its row.
 *   DT_U8   a table of ELEMENT_BYTE. */
dt_status table_read(const table *t, int64_t first, int64_t count, dt_type type, void *to);

/* ---- For a format's file ----
 * Rows at fixed byte offsets, in the file or parsed into memory, need only a header's reader: see strided.h.
 * A format that a library reads keeps its handle in `state`. One that holds targets beside its inputs sets
 * `label_columns` and has `use_labels`. */

typedef struct table_reader_ops {
  /* Opens t->path, and calls table_set_shape. It may allocate `starts`, which table_close frees. */
  dt_status (*open)(table *t);
  /* As table_read, which has checked the range and the type. From any threads at once. */
  dt_status (*read)(const table *t, int64_t first, int64_t count, dt_type type, void *to);
  void (*use_labels)(table *t); /* only for a format with label columns */
  void (*close)(table *t);      /* after a failed `open` too */
} table_reader_ops;

/* Sets the table's rows and form from the file's element and shape, rows first. Refuses a shape past the
 * limits, so that the size of all rows in bytes cannot overflow. */
dt_status table_set_shape(table *t, element e, const uint64_t *dims, int rank);

/* The failure for a value that element_convert could not make a `type`. */
dt_status table_refuse_value(const table *t, double value, dt_type type, int64_t row, int64_t column);
