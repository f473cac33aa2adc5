#include "src/data/files/file_list.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/text.h"
#include "src/formats/tables/frames.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static dt_status add_table(file_list *list, const char *path, const table_request *request) {
  table **grown = (table **)realloc((void *)list->tables, ((size_t)list->count + 1) * sizeof(table *));
  if (!grown) return DT_FAIL(DT_FAILED, "Out of memory while listing the files of %s.", list->key);
  list->tables = grown;
  table_request fitted = *request; /* later files have the columns of the first */
  const table *first = list->count > 0 ? list->tables[0] : NULL;
  if (first && first->columns.count > 0) {
    *(request->wants == WANTS_TARGETS ? &fitted.known.targets : &fitted.known.inputs) = first->columns;
    if (first->targets) fitted.known.targets = first->targets->columns;
    fitted.keys_are_settled = true;
  }
  table **added = &list->tables[list->count];
  DT_TRY(table_open_with(path, &fitted, added));
  list->count++;
  int rank = (*added)->row.rank;
  if (!request->sentence_rank || rank < request->sentence_rank || rank > 2 || (*added)->columns.count > 0 ||
      (*added)->format->marks_sentences)
    return DT_OK;
  list->is_unrolled = true;
  return table_unroll_frames(added);
}

/* Every table keeps its file open, and a corpus may have more of them than the usual soft limit of 1024. */
static void allow_many_open_files(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static int compare_naturally(const void *a, const void *b) {
  return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* A name that exists is never taken as a pattern. In PATTERN:NAME, the name holds for every match. */
static dt_status add_item(file_list *list, const char *item, const table_request *request) {
  member_path given = format_split_path(item);
  if (file_exists(given.file) || !strpbrk(item, "*?[")) return add_table(list, item, request);
  const char *member = "";
  glob_t found = {0};
  dt_status status = DT_OK;
  int code = glob(item, 0, NULL, &found);
  if (code != 0 && strchr(given.file, ':')) {
    *strrchr(given.file, ':') = '\0';
    member = item + strlen(given.file);
    code = glob(given.file, 0, NULL, &found);
  }
  if (code != 0) status = DT_FAIL(DT_BAD_INPUT, "No file matches %s. Check %s.", item, list->key);
  if (status == DT_OK && list->order == GLOB_ORDER_NATURAL)
    qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_naturally);
  for (size_t i = 0; status == DT_OK && i < found.gl_pathc; i++) {
    snprintf(given.file, sizeof given.file, "%s%s", found.gl_pathv[i], member);
    status = add_table(list, given.file, request);
  }
  globfree(&found);
  return status;
}

static dt_status add_items(file_list *list, const table_request *request) {
  if (file_exists(list->name)) return add_table(list, list->name, request);
  allow_many_open_files();
  char *items = NULL;
  DT_TRY(DT_NEW(items, strlen(list->name) + 1));
  memcpy(items, list->name, strlen(list->name) + 1);
  dt_status status = DT_OK;
  for (char *rest = items; status == DT_OK && rest;) {
    const char *item = text_trim(strsep(&rest, ","));
    if (*item) status = add_item(list, item, request);
  }
  free(items);
  return status;
}

static bool same_dims(row_form a, row_form b) {
  if (a.rank <= 1 && b.rank <= 1) return a.width == b.width;
  return a.rank == b.rank && memcmp(a.dims, b.dims, (size_t)a.rank * sizeof *a.dims) == 0;
}

dt_status file_list_check_shape(const file_list *list, const table *example) {
  for (int i = 0; i < list->count; i++) {
    const table *part = list->tables[i];
    char found[ROW_TEXT_BYTES], wanted[ROW_TEXT_BYTES];
    if (!same_dims(part->row, example->row))
      return DT_FAIL(DT_BAD_INPUT,
                     "The rows of %s (%s values) are not shaped like those of %s (%s). Check %s.", part->path,
                     row_form_format(part->row, found), example->path, row_form_format(example->row, wanted),
                     list->key);
  }
  return DT_OK;
}

static dt_status settle_form(file_list *list) {
  const table *first = list->tables[0];
  DT_TRY(file_list_check_shape(list, first));
  list->row = first->row;
  list->marks_sentences = first->format->marks_sentences;
  for (int i = 1; i < list->count; i++) {
    const table *other = list->tables[i];
    if (other->format->marks_sentences != list->marks_sentences)
      return DT_FAIL(
          DT_BAD_INPUT,
          "Only one of %s and %s marks sentences, as a pfile does. Use dtrain convert, or check %s.",
          first->path, other->path, list->key);
    if (other->row.kind > list->row.kind) list->row.kind = other->row.kind;
  }
  return DT_OK;
}

static dt_status number_rows(file_list *list) {
  for (int i = 0; i < list->count; i++) list->sentences += list->tables[i]->sentences;
  DT_TRY(DT_NEW(list->first_rows, (size_t)list->count + 1));
  DT_TRY(DT_NEW(list->starts, (size_t)list->sentences + 1));
  int64_t *start = list->starts;
  for (int i = 0; i < list->count; i++) {
    const table *part = list->tables[i];
    for (int64_t s = 0; s < part->sentences; s++) *start++ = list->rows + part->starts[s];
    list->reads_ahead |= part->reads_ahead;
    list->exceeds_float |= part->exceeds_float;
    list->rows += part->rows;
    list->first_rows[i + 1] = list->rows;
  }
  *start = list->rows;
  return DT_OK;
}

static dt_status create(const char *key, const char *name, glob_order_choice order, file_list **out) {
  /* The name's copy lies behind the structure. */
  file_list *list = *out = memory_zeroed(1, sizeof *list + strlen(name) + 1);
  if (!list) return DT_FAILED;
  list->key = key;
  list->order = order;
  list->name = memcpy(list + 1, name, strlen(name) + 1);
  return DT_OK;
}

/* Hands over a list that has its tables, or closes it. */
static dt_status finish(file_list *list, dt_status status, file_list **out) {
  if (status == DT_OK && list->count == 0)
    status = DT_FAIL(DT_BAD_INPUT, "%s names no file. Give one.", list->key);
  if (status == DT_OK) status = settle_form(list);
  if (status == DT_OK) status = number_rows(list);
  if (status == DT_OK)
    *out = list;
  else
    file_list_close(list);
  return status;
}

dt_status file_list_open(const char *key, const char *name, glob_order_choice order, table_request request,
                         file_list **out) {
  file_list *list;
  DT_TRY(create(key, name, order, &list));
  return finish(list, add_items(list, &request), out);
}

dt_status file_list_take_targets(file_list *list, file_list **out) {
  file_list *targets;
  DT_TRY(create(list->key, list->name, list->order, &targets));
  targets->tables = (table **)memory_zeroed((size_t)list->count, sizeof(table *));
  if (!targets->tables) {
    free(targets);
    return DT_FAILED;
  }
  for (int i = 0; i < list->count; i++) {
    targets->tables[targets->count++] = list->tables[i]->targets;
    list->tables[i]->targets = NULL;
  }
  return finish(targets, DT_OK, out);
}

void file_list_close(file_list *list) {
  if (!list) return;
  for (int i = 0; i < list->count; i++) table_close(list->tables[i]);
  free((void *)list->tables);
  free(list->first_rows);
  free(list->starts);
  free(list->stored_starts);
  norm_free(&list->precise);
  free(list);
}

bool file_list_has_label(const file_list *list) {
  for (int i = 0; i < list->count; i++)
    if (list->tables[i]->label_columns != 1) return false;
  return true;
}

void file_list_use_label(file_list *list) {
  for (int i = 0; i < list->count; i++) table_use_labels(list->tables[i]);
  list->row = list->tables[0]->row;
}

dt_status file_list_choose_sentences(file_list *list, const int64_t *chosen, int64_t count) {
  int64_t *starts;
  DT_TRY(DT_NEW(list->stored_starts, (size_t)count));
  DT_TRY(DT_NEW(starts, (size_t)count + 1));
  for (int64_t s = 0; s < count; s++) {
    list->stored_starts[s] = list->starts[chosen[s]];
    starts[s + 1] = starts[s] + list->starts[chosen[s] + 1] - list->starts[chosen[s]];
  }
  free(list->starts);
  list->starts = starts;
  list->sentences = count;
  list->rows = starts[count];
  return DT_OK;
}

row_place file_list_find(const file_list *list, int64_t row) {
  int64_t run = INT64_MAX;
  if (list->stored_starts) {
    int64_t s = interval_find(list->starts, list->sentences, row);
    run = list->starts[s + 1] - row;
    row += list->stored_starts[s] - list->starts[s];
  }
  int64_t i = interval_find(list->first_rows, list->count, row);
  return (row_place){list->tables[i], row - list->first_rows[i], min64(run, list->first_rows[i + 1] - row)};
}

const char *file_list_row_name(const file_list *list, int64_t row) {
  row_place place = file_list_find(list, row);
  return place.table->row_names.count ? place.table->row_names.items[place.row] : NULL;
}

static dt_status read_normalised(const file_list *list, const table *part, int64_t first, int64_t count,
                                 float *to) {
  enum { PIECE_VALUES = 1 << 17 };
  int64_t width = list->row.width, most = min64(count, divide_up(PIECE_VALUES, width));
  double *values = NULL;
  dt_status status = DT_NEW(values, (size_t)(most * width));
  for (int64_t row = 0; status == DT_OK && row < count; row += most) {
    int64_t rows = min64(most, count - row);
    DT_TRY_GOTO(table_read(part, first + row, rows, DT_F64, values));
    int64_t good = (int64_t)norm_apply_precisely(&list->precise, list->unit, values, rows, to + row * width);
    if (good < rows * width)
      status = DT_FAIL(DT_BAD_INPUT,
                       "%s has %.10g in row %lld, column %lld (from 0), which is too far from the training "
                       "data to be normalised. Mend or remove that row.",
                       part->path, values[good], (long long)(first + row + good / width),
                       (long long)(good % width));
  }
done:
  free(values);
  return status;
}

dt_status file_list_read(const file_list *list, int64_t first, int64_t count, dt_type type, void *to) {
  size_t row_bytes = (size_t)list->row.width * type_bytes(type);
  for (int64_t done = 0; done < count;) {
    row_place from = file_list_find(list, first + done);
    int64_t part = min64(count - done, from.run);
    void *place = (char *)to + done * row_bytes;
    if (type == DT_F32 && list->precise.width)
      DT_TRY(read_normalised(list, from.table, from.row, part, place));
    else
      DT_TRY(table_read(from.table, from.row, part, type, place));
    done += part;
  }
  return DT_OK;
}
