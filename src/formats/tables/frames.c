#include "src/formats/tables/frames.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* The array reads whole sentences only, so a part of one goes through a copy. */
static dt_status read_frames(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  const table *array = t->state;
  int64_t length = array->row.dims[0], frame_bytes = t->row.width * (int64_t)type_bytes(type);
  char *next = to, *sentence = NULL;
  dt_status status = DT_OK;
  for (int64_t taken; count > 0; first += taken, count -= taken, next += taken * frame_bytes) {
    int64_t skipped = first % length;
    if (skipped == 0 && count >= length) {
      taken = count / length * length;
      DT_TRY_GOTO(table_read(array, first / length, count / length, type, next));
      continue;
    }
    taken = min64(count, length - skipped);
    if (!sentence) DT_TRY_GOTO(DT_NEW(sentence, (size_t)(length * frame_bytes)));
    DT_TRY_GOTO(table_read(array, first / length, 1, type, sentence));
    memcpy(next, sentence + skipped * frame_bytes, (size_t)(taken * frame_bytes));
  }
done:
  free(sentence);
  return status;
}

static void close_array(table *t) { table_close(t->state); }

dt_status table_unroll_frames(table **t) {
  static const table_reader_ops reader = {.read = read_frames, .close = close_array};
  static const file_format format = {.name = "array", .holds = HOLDS_ROWS, .marks_sentences = true};
  table *array = *t, *frames = NULL;
  dt_status status = table_allocate(array->path, &format, &frames);
  if (status != DT_OK) {
    table_close(frames);
    return status;
  }
  int length = array->row.dims[0], width = array->row.width / length;
  frames->reader = &reader;
  frames->state = array;
  frames->element = array->element;
  frames->exceeds_float = array->exceeds_float;
  frames->reads_ahead = array->reads_ahead;
  frames->rows = array->rows * length;
  frames->row =
      (row_form){.rank = array->row.rank - 1, .dims = {width}, .width = width, .kind = array->row.kind};
  frames->sentences = array->rows;
  *t = frames;
  DT_TRY(DT_NEW(frames->starts, (size_t)array->rows + 1));
  for (int64_t s = 0; s <= array->rows; s++) frames->starts[s] = s * length;
  return DT_OK;
}
