#include "tests/fuzz/support.h"

#include "base/integer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *fuzz_file(const uint8_t *data, size_t size) {
  static int descriptor;
  static char path[32];
  if (!path[0]) {
    descriptor = memfd_create("input", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  }
  REQUIRE(pwrite(descriptor, data, size, 0) == (ssize_t)size && ftruncate(descriptor, (off_t)size) == 0);
  error_set("%s", "");
  return path;
}

bool fuzz_accepted(dt_status status) {
  REQUIRE(status == DT_OK || (status == DT_BAD_INPUT && error_message()[0]));
  return status == DT_OK;
}

/* Rows read at once must equal the same rows read in two parts. */
static void read_rows(const table *t, dt_type type) {
  int64_t rows = min64(t->rows, (1 << 16) / t->row.width), half = rows / 2;
  size_t row_bytes = (size_t)t->row.width * type_bytes(type), bytes = (size_t)rows * row_bytes;
  if (rows == 0) return;
  char *whole = malloc(bytes), *parts = malloc(bytes);
  REQUIRE(whole && parts);
  if (fuzz_accepted(table_read(t, t->rows - rows, rows, type, whole))) {
    REQUIRE(table_read(t, t->rows - rows, half, type, parts) == DT_OK);
    REQUIRE(table_read(t, t->rows - rows + half, rows - half, type, parts + half * row_bytes) == DT_OK);
    REQUIRE(memcmp(whole, parts, bytes) == 0);
    for (size_t i = 0; type == DT_F32 && i < bytes / sizeof(float); i++)
      REQUIRE(isfinite(((float *)whole)[i]));
  }
  free(whole);
  free(parts);
}

void fuzz_table(const uint8_t *data, size_t size, const file_format *format) {
  fuzz_table_at(fuzz_file(data, size), format);
}

void fuzz_table_at(const char *path, const file_format *format) {
  const file_format *found;
  table *t;
  if (!fuzz_accepted(format_detect(path, &found)) || found != format || !fuzz_accepted(table_open(path, &t)))
    return;
  REQUIRE(t->row.width >= 1 && t->starts[0] == 0 && t->starts[t->sentences] == t->rows);
  for (int64_t s = 0; s < t->sentences; s++) REQUIRE(t->starts[s] <= t->starts[s + 1]);
  read_rows(t, DT_F32);
  read_rows(t, DT_U8);
  table_use_labels(t);
  read_rows(t, DT_I32);
  table_close(t);
}
