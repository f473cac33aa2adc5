/* Copies spans of a file list's rows, one after another, with few reads: neighbouring spans are joined, and
 * where short reads are slow, as in Fortran order or compressed chunks, nearby ones share a read. */
#pragma once

#include "src/data/files/file_list.h"

/* Set the first four fields and zero the rest. */
typedef struct {
  const file_list *files; /* NULL: spans are ignored */
  dt_type type;
  char *to;
  int64_t ahead_until; /* nothing from this row on is read unless it is asked for */

  int64_t first, count; /* added and not yet read */
  char *window;         /* rows that were read ahead */
  int64_t window_first, window_end;
} span_reader;

dt_status span_reader_add(span_reader *reader, int64_t first, int64_t count);

/* Reads what is left if `status` is DT_OK, and frees the reader's memory. Returns the first failure. */
dt_status span_reader_finish(span_reader *reader, dt_status status);
