/* Between table.c and table_writer.c, which move rows, and each format's file, which knows its header. */
#pragma once

#include "base/file.h"
#include "src/formats/element.h"
#include "src/formats/table.h"
#include "src/formats/table_file.h"

/* Where a table's values are. Row r's start at `offset + r * row_bytes + skip`. */
struct table_storage {
  file_reader file; /* its descriptor is for the header alone */
  table_watch watch;
  uint8_t *unpacked; /* stands in for the file, if that is compressed */
  element element;
  int64_t offset, row_bytes;
  int64_t skip, label_skip; /* bytes of a pfile's row before its features, and before its labels */
  int64_t *starts;          /* left NULL for one sentence */
};

/* Sets the table's rows and form from the file's shape, and the size of rows that hold nothing else. Refuses
 * a shape past the limits, so that `rows * row_bytes` cannot overflow. The element must be set. */
dt_status table_set_shape(table *t, const uint64_t *dims, int rank);

/* Refuses a file that does not end with its last row, or `extra` bytes after it. */
dt_status table_check_size(const table *t, int extra);

/* ---- Recognising a format from its first FORMAT_HEAD_BYTES, which are zero past the file's end ---- */

enum { FORMAT_HEAD_BYTES = 128 };

typedef enum {
  MATCH_NONE,
  MATCH_POSSIBLE, /* the header makes sense, but the size is not the file's */
  MATCH_CERTAIN,
} format_match;

format_match idx_match(const uint8_t *head, int64_t file_bytes);
format_match htk_match(const uint8_t *head, int64_t file_bytes);

/* ---- Reading a header. The storage's file is open. ---- */

dt_status pfile_open(table *t);
dt_status idx_open(table *t);
dt_status npy_open(table *t);
dt_status htk_open(table *t);

/* ---- Making a header in TABLE_HEADER_BYTES of zeros. Each gives the bytes used. ---- */

enum { TABLE_HEADER_BYTES = 32768 };

size_t pfile_header(const table_layout *layout, int64_t sentences, char *header);
size_t idx_header(const table_layout *layout, char *header);
size_t npy_header(const table_layout *layout, char *header);
size_t htk_header(const table_layout *layout, char *header);

enum { HTK_MAX_WIDTH = 8191 }; /* a frame's bytes are an int16 */
