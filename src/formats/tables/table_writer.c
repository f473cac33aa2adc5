#include "src/formats/tables/table_writer.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

size_t table_layout_row_bytes(const table_layout *layout) {
  dt_type type = layout->row.kind == ELEMENT_BYTE ? DT_U8 : layout->as_doubles ? DT_F64 : DT_F32;
  return (size_t)layout->row.width * type_bytes(type);
}

const uint32_t *table_encode_row(table_writer *w, const void *values, int64_t row, bool as_floats,
                                 bool big_endian) {
  size_t width = (size_t)w->layout.row.width;
  element_kind kind = w->layout.row.kind;
  const uint8_t *from = (const uint8_t *)values + (size_t)row * table_layout_row_bytes(&w->layout);
  if (as_floats && kind != ELEMENT_REAL)
    element_convert((element){.type = kind == ELEMENT_BYTE ? STORED_U8 : STORED_I32}, from, width, DT_F32,
                    w->words);
  else
    memcpy(w->words, from, width * sizeof *w->words);
  if (big_endian)
    for (size_t i = 0; i < width; i++) w->words[i] = __builtin_bswap32(w->words[i]);
  return w->words;
}

static dt_status check_rows(const char *path, const file_format *format, int64_t rows) {
  if (rows <= format->writer->max_rows) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s cannot hold more than %lld rows. Write a .npy file.", path,
                 (long long)format->writer->max_rows);
}

static dt_status start(table_writer *w, const char *path) {
  DT_TRY(check_rows(path, w->layout.format, w->layout.rows));
  DT_TRY(DT_NEW(w->words, (size_t)w->layout.row.width));
  DT_TRY(file_create(path, &w->file));
  return w->layout.format->writer->start(w);
}

dt_status table_create(const char *path, const table_layout *layout, table_writer **writer) {
  *writer = NULL;
  if (!layout->format->writer)
    return DT_FAIL(DT_BAD_INPUT, "%s: dtrain reads %s files, but does not write them. Write a .npy file.",
                   path, layout->format->name);
  DT_TRY(DT_NEW(*writer, 1));
  (*writer)->layout = *layout;
  dt_status status = start(*writer, path);
  if (status != DT_OK) {
    table_finish(*writer, status);
    *writer = NULL;
  }
  return status;
}

dt_status table_append(table_writer *w, const void *values, int64_t count) {
  DT_TRY(check_rows(w->file.path, w->layout.format, w->rows + count));
  DT_TRY(w->layout.format->writer->append(w, values, count));
  w->rows += count;
  return DT_OK;
}

dt_status table_end_sentence(table_writer *w) {
  return w->layout.format->marks_sentences ? w->layout.format->writer->end_sentence(w) : DT_OK;
}

dt_status table_finish(table_writer *w, dt_status status) {
  if (!w) return status;
  if (w->layout.format->writer->finish) status = w->layout.format->writer->finish(w, status);
  if (status == DT_OK && w->rows != w->layout.rows)
    status = DT_FAIL(DT_FAILED, "%s got %lld rows instead of %lld.", w->file.path, (long long)w->rows,
                     (long long)w->layout.rows);
  status = file_finish(&w->file, status);
  free(w->words);
  free(w);
  return status;
}
