/* Writing CSV cell by cell, or with tabs for the ending .tsv. */
#pragma once

#include "base/file.h"
#include "base/type.h"

typedef struct {
  file_writer file; /* end with file_finish */
  char separator;
  bool has_cell; /* on this line */
} csv_writer;

bool csv_is_named(const char *path);

dt_status csv_create(const char *path, csv_writer *writer);

/* Text that a spreadsheet would take for a formula gets a ' before it. */
void csv_put_text(csv_writer *writer, const char *text);

/* `count` cells of DT_I32, DT_F32 or DT_F64, with the digits that read back to the same value. */
void csv_put_numbers(csv_writer *writer, const void *values, dt_type type, int count);

void csv_end_line(csv_writer *writer);
