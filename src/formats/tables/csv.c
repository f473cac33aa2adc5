#include "src/formats/tables/csv.h"

#include <inttypes.h>

bool csv_is_named(const char *path) { return file_has_suffix(path, ".csv") || file_has_suffix(path, ".tsv"); }

static void end_cell(csv_writer *writer, int64_t cell) {
  fputc((cell + 1) % writer->width ? writer->separator : '\n', writer->file.stream);
}

dt_status csv_create(const char *path, int width, const char *stem, int first, csv_writer *writer) {
  *writer = (csv_writer){.width = width, .separator = file_has_suffix(path, ".tsv") ? '\t' : ','};
  DT_TRY(file_create(path, &writer->file));
  for (int column = 0; column < width; column++) {
    fputs(stem, writer->file.stream);
    if (first >= 0) fprintf(writer->file.stream, "%d", first + column);
    end_cell(writer, column);
  }
  return DT_OK;
}

void csv_append(csv_writer *writer, const void *values, dt_type type, int64_t rows) {
  for (int64_t cell = 0; cell < rows * writer->width; cell++) {
    if (type == DT_I32)
      fprintf(writer->file.stream, "%" PRId32, ((const int32_t *)values)[cell]);
    else if (type == DT_F32)
      fprintf(writer->file.stream, "%.9g", ((const float *)values)[cell]);
    else
      fprintf(writer->file.stream, "%.17g", ((const double *)values)[cell]);
    end_cell(writer, cell);
  }
}
