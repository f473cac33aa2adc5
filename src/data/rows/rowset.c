#include "src/data/rows/rowset.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/data/files/span_reader.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Ranges and splits count units: the sentences of pfiles, and the rows of other files. */
static int64_t unit_count(const file_list *x) { return x->marks_sentences ? x->sentences : x->rows; }
const char *data_range_unit(const dataset *data) {
  return data->inputs->marks_sentences ? "sentences" : "rows";
}
static int64_t unit_start(const file_list *x, int64_t unit) {
  return x->marks_sentences ? x->starts[unit] : unit;
}

/* Reads digits and the spaces around them. Returns what follows, or NULL without digits. */
static const char *read_number(const char *text, int64_t *number) {
  text += strspn(text, " \t");
  if (!isdigit((unsigned char)*text)) return NULL;
  char *end = NULL;
  *number = strtoll(text, &end, 10);
  return end + strspn(end, " \t");
}

dt_status data_range_parse(const dataset *data, const char *key, const char *text, data_range *range) {
  const file_list *x = data->inputs;
  *range = (data_range){0, unit_count(x)};
  if (!text || !*text || strcmp(text, "all") == 0) return DT_OK;
  int64_t first = 0, last = 0;
  const char *rest = read_number(text, &first);
  rest = rest && *rest == '-' ? read_number(rest + 1, &last) : NULL;
  if (!rest || *rest || last < first)
    return DT_FAIL(DT_BAD_INPUT, "%s=%s is not a range. Write first-last, counting from 0, such as 0-99.",
                   key, text);
  if (last >= range->end)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s=%s goes past the end of %s, which has %" PRId64 " %s, counted from 0. Change %s.", key,
                   text, x->name, range->end, data_range_unit(data), key);
  *range = (data_range){first, last + 1};
  return DT_OK;
}

dt_status rowset_create(dataset *data, row_rule rule, int64_t runs, rowset **out) {
  /* The runs lie behind the structure. */
  rowset *set = memory_zeroed(1, sizeof *set + ((size_t)runs + 1) * sizeof(row_run));
  if (!set) return DT_FAILED;
  *set = (rowset){.data = dataset_retain(data), .rule = rule, .runs = (row_run *)(set + 1), .references = 1};
  *out = set;
  return DT_OK;
}

void rowset_add(rowset *set, int64_t first, int64_t end, int64_t low, int64_t high) {
  if (set->rule.whole_windows) {
    first = max64(first, low + set->rule.offset);
    end = min64(end, high + 2 + set->rule.offset - set->rule.context);
  }
  if (end <= first) return;
  set->runs[set->run_count++] = (row_run){.row = set->rows, .anchor = first, .low = low, .high = high};
  set->rows += end - first;
  set->runs[set->run_count].row = set->rows;
}

void rowset_add_range(rowset *set, data_range range, int64_t *sentence) {
  const file_list *x = set->data->inputs;
  for (int64_t frame = unit_start(x, range.first), end = unit_start(x, range.end); frame < end;) {
    while (x->starts[*sentence + 1] <= frame) ++*sentence;
    int64_t low = x->starts[*sentence], next = x->starts[*sentence + 1];
    rowset_add(set, frame, min64(end, next), low, next - 1);
    frame = next;
  }
}

dt_status rowset_select(dataset *data, row_rule rule, data_range range, rowset **out) {
  DT_TRY(rowset_create(data, rule, data->inputs->sentences, out));
  int64_t sentence = 0;
  rowset_add_range(*out, range, &sentence);
  return DT_OK;
}

dt_status rowset_cut(rowset *set, rowset **out) {
  if (!set->rule.frames) {
    *out = rowset_retain(set);
    return DT_OK;
  }
  DT_TRY(rowset_create(set->data, set->rule, set->run_count, out));
  (*out)->by_frame = rowset_retain(set);
  for (const row_run *run = set->runs; run < set->runs + set->run_count; run++) {
    int64_t frames = run[1].row - run->row, first = run->anchor;
    rowset_add(*out, first, first + divide_up(frames, set->rule.frames), first, first + frames - 1);
  }
  return DT_OK;
}

int64_t rowset_targets_before(const rowset *set, int64_t row) {
  if (!set->by_frame) return row;
  if (row >= set->rows) return set->by_frame->rows;
  const row_run *run = rowset_find(set, row);
  return set->by_frame->runs[run - set->runs].row + (row - run->row) * set->rule.frames;
}

const row_run *rowset_find(const rowset *set, int64_t row) {
  int64_t low = 0, high = set->run_count - 1;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (row < set->runs[middle + 1].row)
      high = middle;
    else
      low = middle + 1;
  }
  return &set->runs[low];
}

int64_t rowset_anchor(const rowset *set, int64_t row) {
  const row_run *run = rowset_find(set, row);
  return run->anchor + (row - run->row) * rowset_stride(set);
}

dt_status rowset_read(const rowset *set, const file_list *side, int64_t row, int64_t rows, dt_type type,
                      void *to) {
  int64_t end = row + rows;
  span_reader reader = {
      .files = side, .type = type, .to = to, .ahead_until = rowset_anchor(set, end - 1) + 1};
  dt_status status = DT_OK;
  for (const row_run *run = rowset_find(set, row); status == DT_OK && row < end; row = (++run)->row)
    status = span_reader_add(&reader, run->anchor + row - run->row, min64(end, run[1].row) - row);
  return span_reader_finish(&reader, status);
}

rowset *rowset_retain(rowset *set) {
  set->references++;
  return set;
}

void rowset_release(rowset *set) {
  if (!set || --set->references > 0) return;
  rowset_release(set->by_frame);
  dataset_release(set->data);
  free(set);
}
