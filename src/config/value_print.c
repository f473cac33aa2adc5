#include "base/file.h"
#include "base/text.h"
#include "src/config/value.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void print_number(FILE *stream, double value) {
  char text[NUMBER_TEXT_BYTES];
  fputs(text_from_number(value, text), stream);
}

static void print_numbers(FILE *stream, number_list list, bool whole) {
  for (int i = 0; i < list.count; i++) {
    char text[NUMBER_TEXT_BYTES];
    text_from_number(list.values[i], text);
    /* Without a point, "1,0" would be refused as a decimal comma. */
    bool needs_point = !whole && list.count > 1 && !strpbrk(text, ".e");
    fprintf(stream, "%s%s%s", i > 0 ? "," : "", text, needs_point ? ".0" : "");
  }
}

static void print_spans(FILE *stream, span_list list) {
  for (int i = 0; i < list.count; i++) {
    if (i > 0) fputc(',', stream);
    print_number(stream, list.spans[i].low);
    fputc(':', stream);
    print_number(stream, list.spans[i].high);
  }
}

static void print_choice(FILE *stream, const char *choices, int index) {
  for (; index > 0 && strchr(choices, '|'); index--) choices = strchr(choices, '|') + 1;
  fprintf(stream, "%.*s", (int)strcspn(choices, "|"), choices);
}

/* The first `length` bytes of `path`. A glob, or a file that has gone, cannot be resolved further than the
 * working folder. */
static void print_absolute(FILE *stream, const char *path, size_t length) {
  char name[PATH_MAX], resolved[PATH_MAX];
  snprintf(name, sizeof name, "%.*s", (int)length, path);
  bool is_plain = name[0] == '/' && !strstr(name, "/./") && !strstr(name, "/../");
  if (!is_plain && realpath(name, resolved))
    fputs(resolved, stream);
  else if (name[0] != '/' && getcwd(resolved, sizeof resolved))
    fprintf(stream, "%s/%s", resolved, name);
  else
    fputs(name, stream);
}

static void print_paths(FILE *stream, const char *paths, bool may_be_list) {
  const char *separators = may_be_list && !file_exists(paths) ? "," : "";
  for (;;) {
    size_t length = strcspn(paths, separators);
    print_absolute(stream, paths, length);
    if (paths[length] == '\0') return;
    fputc(',', stream);
    paths += length + 1;
  }
}

static void print_seconds(FILE *stream, double seconds) { fprintf(stream, "%.9fs", seconds); }

void value_print(const config *settings, const config_key *key, FILE *stream) {
  const void *field = (const char *)settings + key->offset;
  switch (key->type) {
  case VALUE_TEXT:
  case VALUE_RANGE: fputs(*(const char *const *)field, stream); break;
  case VALUE_PATH:
  case VALUE_PATHS: print_paths(stream, *(const char *const *)field, key->type == VALUE_PATHS); break;
  case VALUE_BOOL: fputs(*(const bool *)field ? "true" : "false", stream); break;
  case VALUE_CHOICE: print_choice(stream, key->choices, *(const int *)field); break;
  case VALUE_INT:
  case VALUE_RATE: fprintf(stream, "%d", *(const int *)field); break;
  case VALUE_INT64:
  case VALUE_BYTES: fprintf(stream, "%" PRId64, *(const int64_t *)field); break;
  case VALUE_NUMBER: print_number(stream, *(const double *)field); break;
  case VALUE_NUMBERS:
  case VALUE_INTS: print_numbers(stream, *(const number_list *)field, key->type == VALUE_INTS); break;
  case VALUE_SPAN: print_spans(stream, (span_list){field, 1}); break;
  case VALUE_SPANS: print_spans(stream, *(const span_list *)field); break;
  case VALUE_SECONDS: print_seconds(stream, *(const double *)field); break;
  case VALUE_INTERVAL: {
    const interval *every = field;
    if (every->steps > 0)
      fprintf(stream, "%" PRId64, every->steps);
    else
      print_seconds(stream, every->seconds);
    break;
  }
  case VALUE_SHAPE: {
    const shape *s = field;
    fprintf(stream, "%dx%dx%d", s->channels, s->height, s->width);
    break;
  }
  }
}
