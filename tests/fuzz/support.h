/* What the fuzz targets share. Besides the sanitizers' findings, a broken promise aborts. */
#pragma once

#include "src/formats/tables/table.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(promise) ((promise) ? (void)0 : abort())

/* The path of a file in memory that holds `data`, until the next call. */
const char *fuzz_file(const uint8_t *data, size_t size);

/* Whether a parser took its input. It may refuse only as bad input, and with a message. */
bool fuzz_accepted(dt_status status);

/* Opens and reads the data as a table, if it is taken for one in `format`. */
void fuzz_table(const uint8_t *data, size_t size, const file_format *format);
void fuzz_table_at(const char *path, const file_format *format);
