/* The rows and cells of a text table, plain or gzip. Quotes are RFC 4180's; a line ends in LF, CRLF or CR. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <zlib.h>

enum { SCANNER_MAX_ROW_BYTES = 16 << 20 };

/* A copy may look ahead, as long as it is neither refilled nor closed. */
typedef struct {
  const char *path;
  gzFile stream;
  int64_t file_bytes;
  char *window;         /* of the text; a NUL follows `end` */
  size_t window_bytes;  /* its room, and that of `cell` */
  const char *at, *end; /* what is left of it */
  bool has_all;         /* `end` is the file's */
  char separator;       /* ' ' stands for any run of spaces and tabs */
  int64_t line;         /* of `at`, from 1 */
  const char *row;      /* where the present row starts */
  bool row_ended;       /* by the last cell that was read */
  char *cell;
} scanner;

dt_status scanner_open(const char *path, scanner *s); /* close it on failure too */
void scanner_close(scanner *s);

/* Between rows: makes the window hold the next one whole. */
dt_status scanner_refill(scanner *s);

/* The part of the file that lies behind `at`, from 0 to 1. For gzip it is an estimate. */
double scanner_progress(const scanner *s);

typedef enum { LINE_ROW, LINE_EMPTY, LINE_COMMENT } line_kind;

/* Starts a row, or passes over a line that is a comment or holds only separators. */
line_kind scanner_start_row(scanner *s);

/* Reads a cell, without its quotes and the space around it. The text lasts until the next call. */
dt_status scanner_read_cell(scanner *s, char **text);

/* For a caller that has itself read a cell up to `end`: moves on to the next, unless more of it follows. */
bool scanner_end_cell_slowly(scanner *s, const char *end);

static inline bool scanner_end_cell(scanner *s, const char *end) {
  if (*end != s->separator || (unsigned char)end[1] <= ' ') return scanner_end_cell_slowly(s, end);
  s->at = end + 1;
  return true;
}

/* After a row's last cell: refuses a row that is too long, or that a NUL ended. */
dt_status scanner_end_row(const scanner *s);
