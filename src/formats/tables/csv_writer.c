#include "src/formats/tables/csv_writer.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

bool csv_is_named(const char *path) { return file_has_suffix(path, ".csv") || file_has_suffix(path, ".tsv"); }

dt_status csv_create(const char *path, csv_writer *writer) {
  *writer = (csv_writer){.separator = file_has_suffix(path, ".tsv") ? '\t' : ','};
  return file_create(path, &writer->file);
}

static FILE *start_cell(csv_writer *writer) {
  if (writer->has_cell) fputc(writer->separator, writer->file.stream);
  writer->has_cell = true;
  return writer->file.stream;
}

static bool looks_like_formula(const char *text) {
  double number;
  char first = text[strspn(text, " \t\r\n")];
  return first && strchr("=+-@", first) && !text_to_number(text, &number);
}

void csv_put_text(csv_writer *writer, const char *text) {
  FILE *stream = start_cell(writer);
  bool is_quoted = strpbrk(text, ",;\t\"\r\n") != NULL; /* a spreadsheet may split at any of these */
  if (is_quoted) fputc('"', stream);
  if (looks_like_formula(text)) fputc('\'', stream);
  for (; *text; text++) {
    if (*text == '"') fputc('"', stream);
    fputc(*text, stream);
  }
  if (is_quoted) fputc('"', stream);
}

void csv_put_numbers(csv_writer *writer, const void *values, dt_type type, int count) {
  for (int i = 0; i < count; i++) {
    if (type == DT_I32)
      fprintf(start_cell(writer), "%" PRId32, ((const int32_t *)values)[i]);
    else if (type == DT_F32)
      fprintf(start_cell(writer), "%.9g", ((const float *)values)[i]);
    else
      fprintf(start_cell(writer), "%.17g", ((const double *)values)[i]);
  }
}

void csv_end_line(csv_writer *writer) {
  fputc('\n', writer->file.stream);
  writer->has_cell = false;
}
