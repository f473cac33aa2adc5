#include "src/formats/kaldi/utterances.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
  PIECE_VALUES = 1 << 18,
  RANGE_TOLERANCE = 3, /* frames by which Kaldi lets a range pass the end, as segments' times are rounded */
};

typedef struct {
  file_reader file;
  table_watch watch;
} archive;

typedef struct {
  kaldi_object object;
  char *key;
  int32_t archive, first_row, rows; /* the rows that are taken of the object */
} utterance;

typedef struct {
  archive *archives;
  utterance *all;
  int64_t archive_count, count;
  int32_t current; /* the archive that `stream` is of, while the table is opened */
  FILE *stream;
} utterance_list;

/* ---- Listing ---- */

dt_status utterances_enter(table *t, const char *path, FILE **stream) {
  utterance_list *list = t->state;
  *stream = list->stream;
  if (list->stream && strcmp(list->archives[list->current].file.path, path) == 0) return DT_OK;
  if (list->stream) fclose(list->stream);
  list->stream = NULL;
  list->current = (int32_t)list->archive_count - 1;
  while (list->current >= 0 && strcmp(list->archives[list->current].file.path, path) != 0) list->current--;
  if (list->current < 0) {
    DT_TRY(DT_GROW(list->archives, list->archive_count));
    list->current = (int32_t)list->archive_count++;
    archive *added = &list->archives[list->current];
    DT_TRY(file_open(path, &added->file));
    DT_TRY(table_file_watch(&added->file, &added->watch));
  }
  *stream = list->stream = fopen(path, "rbe");
  return *stream ? DT_OK : DT_FAIL(DT_BAD_INPUT, "cannot open %s: %m.", path);
}

dt_status utterances_add(table *t, const char *key, const kaldi_range *range) {
  utterance_list *list = t->state;
  const file_reader *file = &list->archives[list->current].file;
  utterance u = {.archive = list->current};
  if (kaldi_object_scan(list->stream, file->bytes, &u.object) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT, "%s cannot be read at the utterance %.200s: %s. Check the file.", file->path,
                   key, error_message());
  u.rows = u.object.rows;
  if (range && (range->first >= u.rows || range->last >= (int64_t)u.rows + RANGE_TOLERANCE))
    return DT_FAIL(DT_BAD_INPUT, "The range of %.200s goes past its %d frames in %s. Mend the range.", key,
                   u.rows, file->path);
  if (range) {
    u.first_row = (int32_t)range->first;
    u.rows = (int32_t)(min64(range->last + 1, u.rows) - range->first);
  }
  DT_TRY(DT_GROW(list->all, list->count));
  u.key = strdup(key);
  list->all[list->count++] = u;
  return u.key ? DT_OK : memory_fail((double)strlen(key), NULL);
}

/* ---- The table ---- */

/* As text, "[ 1 0 ]" is an alignment only if no other utterance shows that the numbers are floats. */
static void settle_text_vectors(utterance_list *list) {
  bool has_floats = false;
  for (int64_t i = 0; i < list->count; i++) has_floats |= list->all[i].object.encoding == KALDI_TEXT;
  for (utterance *u = list->all; has_floats && u < list->all + list->count; u++) {
    if (u->object.encoding != KALDI_TEXT_WHOLES || u->rows == 0) continue;
    u->object.encoding = KALDI_TEXT;
    u->object.columns = u->object.rows;
    u->object.rows = u->rows = 1;
    u->first_row = 0;
  }
}

static dt_status set_shape(table *t, const utterance_list *list) {
  const utterance *example = NULL;
  element widest = {STORED_I32, false};
  DT_TRY(DT_NEW(t->starts, (size_t)list->count + 1));
  DT_TRY(DT_NEW(t->sentence_names, (size_t)list->count));
  t->sentences = list->count;
  for (int64_t s = 0; s < list->count; s++) {
    const utterance *u = &list->all[s];
    t->starts[s + 1] = t->starts[s] + u->rows;
    t->sentence_names[s] = u->key;
    if (u->rows == 0) continue;
    if (!example) example = u;
    if (u->object.columns != example->object.columns)
      return DT_FAIL(DT_BAD_INPUT, "In %s, %.200s has %d values a frame, but %.200s has %d. Check the file.",
                     t->path, u->key, u->object.columns, example->key, example->object.columns);
    if (kaldi_object_element(&u->object).type > widest.type) widest = kaldi_object_element(&u->object);
  }
  if (!example) return DT_FAIL(DT_BAD_INPUT, "%s holds no frames. Check the file.", t->path);
  uint64_t dims[] = {(uint64_t)t->starts[list->count], (uint64_t)example->object.columns};
  return table_set_shape(t, widest, dims, widest.type == STORED_I32 ? 1 : 2);
}

dt_status utterances_open(table *t, dt_status (*list_all)(table *t)) {
  utterance_list *list;
  DT_TRY(DT_NEW(list, 1));
  t->state = list;
  dt_status status = list_all(t);
  if (list->stream) fclose(list->stream);
  DT_TRY(status);
  settle_text_vectors(list);
  t->reads_ahead = true;
  return set_shape(t, list);
}

void utterances_close(table *t) {
  utterance_list *list = t->state;
  if (!list) return;
  for (int64_t i = 0; i < list->archive_count; i++) file_close(&list->archives[i].file);
  for (int64_t i = 0; i < list->count; i++) free(list->all[i].key);
  free(list->archives);
  free(list->all);
  free(list);
}

dt_status utterances_read(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  const utterance_list *list = t->state;
  int64_t width = t->row.width, piece_rows = min64(count, divide_up(PIECE_VALUES, width));
  void *piece = reallocarray(NULL, (size_t)(piece_rows * width) + 1, sizeof(double));
  if (!piece) return memory_fail((double)(piece_rows * width) * sizeof(double), NULL);
  dt_status status = DT_OK;
  for (int64_t row = first, rows; status == DT_OK && row < first + count; row += rows) {
    int64_t s = interval_find(t->starts, t->sentences, row);
    const utterance *u = &list->all[s];
    archive *in = &list->archives[u->archive];
    rows = min64(min64(first + count, t->starts[s + 1]) - row, piece_rows);
    status =
        kaldi_object_read(&u->object, &in->file, &in->watch, u->first_row + row - t->starts[s], rows, piece);
    if (status == DT_OK)
      status = table_convert_rows(t, kaldi_object_element(&u->object), piece, row, rows, type,
                                  (char *)to + (row - first) * width * (int64_t)type_bytes(type));
    if (status != DT_OK) error_set("%s It is in the utterance %.200s.", error_message(), u->key);
  }
  free(piece);
  return status;
}
