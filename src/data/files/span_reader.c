#include "src/data/files/span_reader.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { WINDOW_BYTES = 1 << 20 };

static int64_t row_bytes(const span_reader *reader) {
  return reader->files->row.width * (int64_t)type_bytes(reader->type);
}

static dt_status read_through_window(span_reader *reader, int64_t window_rows) {
  int64_t end = reader->first + reader->count;
  if (!reader->window) DT_TRY(DT_NEW(reader->window, WINDOW_BYTES));
  if (reader->first < reader->window_first || end > reader->window_end) {
    reader->window_first = reader->first;
    reader->window_end = max64(end, min64(reader->first + window_rows, reader->ahead_until));
    DT_TRY(file_list_read(reader->files, reader->first, reader->window_end - reader->first, reader->type,
                          reader->window));
  }
  memcpy(reader->to, reader->window + (reader->first - reader->window_first) * row_bytes(reader),
         (size_t)(reader->count * row_bytes(reader)));
  return DT_OK;
}

static dt_status flush(span_reader *reader) {
  if (reader->count == 0) return DT_OK;
  int64_t window_rows = WINDOW_BYTES / row_bytes(reader);
  if (reader->files->reads_ahead && reader->count < window_rows)
    DT_TRY(read_through_window(reader, window_rows));
  else
    DT_TRY(file_list_read(reader->files, reader->first, reader->count, reader->type, reader->to));
  reader->to += reader->count * row_bytes(reader);
  reader->count = 0;
  return DT_OK;
}

dt_status span_reader_add(span_reader *reader, int64_t first, int64_t count) {
  if (count == 0 || !reader->files) return DT_OK;
  if (first != reader->first + reader->count) {
    DT_TRY(flush(reader));
    reader->first = first;
  }
  reader->count += count;
  return DT_OK;
}

dt_status span_reader_finish(span_reader *reader, dt_status status) {
  if (status == DT_OK) status = flush(reader);
  free(reader->window);
  return status;
}
