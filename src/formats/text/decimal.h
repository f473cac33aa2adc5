/* Decimal numbers in text, with the bits that strtod gives, several times as fast and for either mark. */
#pragma once

#include <stdbool.h>

enum { NO_MARK = -1 }; /* for whole numbers only */

/* Reads the finite number that starts at `text`, whose decimal mark is `mark`. Returns its end, or NULL. */
const char *decimal_scan(const char *text, int mark, double *value);

/* The same, but in a table of whole numbers, such as pixels, up to four digits take no call. */
static inline const char *decimal_scan_cell(const char *text, int mark, char separator, double *value) {
  unsigned sum = 0, digit;
  int count = 0;
  for (; mark == NO_MARK && count < 4 && (digit = (unsigned)(text[count] - '0')) < 10; count++)
    sum = sum * 10 + digit;
  if (count == 0 || text[count] != separator) return decimal_scan(text, mark, value);
  *value = sum;
  return text + count;
}

/* The same for a whole cell, with a point or a comma. `*mark` is the one that it has, or 0. */
bool decimal_read(const char *cell, double *value, char *mark);

/* Whether such a cell could as well be a whole number with a thousands separator: 1,234 or 12.500. */
bool decimal_may_be_thousands(const char *cell);
