/* The first byte picks the keys, and the rest is the table. */
#include "src/formats/text/decimal.h"
#include "tests/fuzz/support.h"

#include <math.h>
#include <string.h>

/* Whatever number starts the text must have strtod's bits. */
static void compare_number(const uint8_t *data, size_t size) {
  char text[64] = {0};
  memcpy(text, data, size < sizeof text ? size : sizeof text - 1);
  double value;
  const char *end = decimal_scan(text, '.', &value);
  if (!end) return;
  text[end - text] = '\0';
  double wanted = strtod(text, NULL);
  REQUIRE(strpbrk(text, "dD") || (value == wanted && signbit(value) == signbit(wanted)));
}

static void read_all(const table *t) {
  size_t count = (size_t)t->rows * (size_t)t->row.width;
  double *values = calloc(count + 1, sizeof *values);
  REQUIRE(values && t->columns.count == t->row.width && table_read(t, 0, t->rows, DT_F64, values) == DT_OK);
  int64_t gaps = 0;
  for (size_t i = 0; i < count; i++) {
    gaps += isnan(values[i]) != 0;
    REQUIRE(!isinf(values[i]) && (t->classes.count == 0 || (values[i] >= 0 && values[i] < t->classes.count)));
  }
  REQUIRE(gaps == t->gaps);
  fuzz_accepted(table_read(t, 0, t->rows, DT_F32, values));
  free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  compare_number(data + 1, size - 1);
  char *inputs[] = {"b", "a"};
  table_request request = {.wants = (table_wants)(data[0] % 3),
                           .missing = (missing_choice)(data[0] / 3 % 3),
                           .header = (header_choice)(data[0] / 9 % 3),
                           .y_columns = data[0] / 27 % 2 ? "y" : "1",
                           .x_columns = data[0] / 54 == 1 ? "2-3" : NULL,
                           .may_differ = data[0] / 54 % 2};
  if (data[0] / 54 % 4 != 0) request.known.inputs = (name_list){inputs, 2};
  const char *path = fuzz_file(data + 1, size - 1);
  const file_format *format;
  table *t;
  if (!fuzz_accepted(format_detect(path, &format)) || format != &csv_format ||
      !fuzz_accepted(table_open_with(path, &request, &t)))
    return 0;
  read_all(t);
  if (t->targets) read_all(t->targets);
  table_close(t);
  return 0;
}
