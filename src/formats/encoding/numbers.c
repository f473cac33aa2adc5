#include "src/formats/encoding/numbers.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool numbers_remain(number_scanner *scanner) {
  for (;; scanner->at++) {
    if (*scanner->at == '#') scanner->at += strcspn(scanner->at, "\r\n");
    if (!isspace((unsigned char)*scanner->at)) return *scanner->at != '\0';
    scanner->line += *scanner->at == '\n' || (*scanner->at == '\r' && scanner->at[1] != '\n');
  }
}

dt_status numbers_next(number_scanner *scanner, float *value) {
  numbers_remain(scanner);
  char word[128] = {0}, *end;
  size_t length = 0;
  for (; scanner->at[length] && !isspace((unsigned char)scanner->at[length]) && length + 1 < sizeof word;
       length++)
    word[length] = scanner->at[length];
  *value = strtof(word, &end);
  if (length == 0 || length + 1 == sizeof word || *end || !isfinite(*value))
    return DT_FAIL(DT_BAD_INPUT, "%s, line %lld: '%.40s' is not a finite number. %s", scanner->path,
                   (long long)scanner->line, word,
                   strchr(word, ',') ? "Write one value a line, with a decimal point and no commas."
                                     : "Write one plain value a line.");
  scanner->at += length;
  return DT_OK;
}

size_t numbers_most(const number_scanner *scanner) { return strlen(scanner->at) / 2 + 1; }

void numbers_print(file_writer *writer, const float *values, size_t count) {
  for (size_t i = 0; i < count; i++) fprintf(writer->stream, "%.9g\n", values[i]);
}
