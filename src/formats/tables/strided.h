/* The reader of every format whose rows lie at fixed byte offsets. Such a format reads only its header. */
#pragma once

#include "src/formats/tables/table.h"
#include "src/formats/tables/table_file.h"

/* Where a table's values are. Row r's start at `offset + r * row_bytes + skip`. */
typedef struct {
  file_reader file; /* its descriptor is for the header alone */
  table_watch watch;
  uint8_t *unpacked; /* stands in for the file, if that is compressed or has to be parsed */
  element element;
  int64_t offset, row_bytes;
  int64_t skip, label_skip; /* bytes of a row before its values, and before its label columns */
  bool by_columns;          /* Fortran order: the first index varies fastest */
} strided;

static inline strided *strided_of(const table *t) { return t->state; }

/* For table_reader_ops. `read_header` finds the file open, and fills in the rest of strided_of(t). */
dt_status strided_open(table *t, dt_status (*read_header)(table *t));
dt_status strided_read(const table *t, int64_t first, int64_t count, dt_type type, void *to);
void strided_close(table *t);

/* table_set_shape, and the size of rows that hold nothing else. The element must be set. */
dt_status strided_set_shape(table *t, const uint64_t *dims, int rank);

/* Refuses a file that does not end with its last row, or `extra` bytes after it. */
dt_status strided_check_size(const table *t, int extra);
