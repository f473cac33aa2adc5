/* Writing rows of numbers as CSV, or with tabs for the ending .tsv. */
#pragma once

#include "base/file.h"
#include "base/type.h"

typedef struct {
  file_writer file; /* end with file_finish */
  int width;
  char separator;
} csv_writer;

bool csv_is_named(const char *path);

/* Writes the header. Column c is `stem` and then `first + c`, or `stem` alone if `first` is negative. */
dt_status csv_create(const char *path, int width, const char *stem, int first, csv_writer *writer);

/* Adds [rows][width] of DT_I32, DT_F32 or DT_F64, with the digits that read back to the same value. */
void csv_append(csv_writer *writer, const void *values, dt_type type, int64_t rows);
