#include "src/data/rows/split.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/random.h"
#include "src/data/rows/shuffle.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A split of more rows than this draws runs of neighbours, which bounds its memory and keeps reads long. A
 * stratified one has to take them one by one. */
enum { MOST_GROUPS = 1 << 20 };

/* A range cut into `count` groups, of which at most `held` are held out. */
typedef struct {
  data_range range;
  int64_t count, held;
  int64_t grain;   /* groups are multiples of this, so that a split cuts no sequence short */
  int32_t *places; /* each group's, in a random order */
  bool *is_held;
} split_groups;

typedef struct {
  float label;
  int32_t place, row;
} drawn_row;

static int compare_drawn(const void *left, const void *right) {
  const drawn_row *a = left, *b = right;
  return a->label < b->label ? -1 : a->label > b->label ? 1 : a->place - b->place;
}

/* Systematic sampling: with the classes side by side, each in a random order, rows are taken at even steps.
 */
static dt_status choose_by_class(const file_list *targets, split_groups *groups) {
  int64_t count = groups->count;
  float *labels = NULL;
  drawn_row *rows = NULL;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(labels, (size_t)count));
  DT_TRY_GOTO(DT_NEW(rows, (size_t)count));
  DT_TRY_GOTO(file_list_read(targets, groups->range.first, count, DT_F32, labels));
  for (int32_t row = 0; row < count; row++) rows[row] = (drawn_row){labels[row], groups->places[row], row};
  qsort(rows, (size_t)count, sizeof *rows, compare_drawn);
  for (int64_t i = 0, kept_of_class = 0; i < count; i++) {
    bool ends_class = i + 1 == count || rows[i + 1].label != rows[i].label;
    bool is_due = (i * groups->held + count / 2) % count + groups->held >= count;
    bool is_held = is_due && (kept_of_class > 0 || !ends_class);
    groups->is_held[rows[i].row] = is_held;
    kept_of_class = ends_class ? 0 : kept_of_class + !is_held;
  }
done:
  free(labels);
  free(rows);
  return status;
}

static int64_t group_start(const split_groups *groups, int64_t group) {
  int64_t units = groups->range.end - groups->range.first, grains = divide_up(units, groups->grain);
  return groups->range.first + min64(grains * group / groups->count * groups->grain, units);
}

static dt_status select_groups(dataset *data, row_rule rule, const split_groups *groups, bool held,
                               rowset **out) {
  DT_TRY(rowset_create(data, rule, data->inputs->sentences + groups->held + 1, out));
  int64_t sentence = 0;
  for (int64_t first = 0, end = 0; first < groups->count; first = ++end) {
    while (end < groups->count && groups->is_held[end] == held) end++;
    data_range stretch = {group_start(groups, first), group_start(groups, end)};
    rowset_add_range(*out, stretch, &sentence);
  }
  return DT_OK;
}

static dt_status check_stratifiable(const dataset *data, int64_t rows) {
  if (data->inputs->marks_sentences)
    return DT_FAIL(DT_BAD_INPUT,
                   "stratify=true picks single rows, but %s is split by whole sentences. Leave stratify out.",
                   data->inputs->name);
  if (data->targets->row.width != 1)
    return DT_FAIL(DT_BAD_INPUT,
                   "stratify=true needs class labels, but %s has %d values a row. Leave stratify out.",
                   data->targets->name, data->targets->row.width);
  if (rows > INT32_MAX)
    return DT_FAIL(DT_BAD_INPUT, "stratify=true takes up to %d rows, and %s has more. Leave stratify out.",
                   INT32_MAX, data->inputs->name);
  return DT_OK;
}

dt_status split_rows(dataset *data, row_rule rule, data_range range, split_options options, rowset **kept,
                     rowset **held) {
  bool by_sequence = rule.frames && !data->inputs->marks_sentences;
  int64_t grain = by_sequence ? rule.frames : 1, units = divide_up(range.end - range.first, grain);
  if (options.stratify) DT_TRY(check_stratifiable(data, units));
  split_groups groups = {
      .range = range, .grain = grain, .count = options.stratify ? units : min64(units, MOST_GROUPS)};
  if (groups.count < 2)
    return DT_FAIL(DT_BAD_INPUT,
                   "valid_split needs two or more %s, but %s gives %" PRId64 ". Use valid_x instead.",
                   by_sequence ? "sequences" : data_range_unit(data), data->inputs->name, units);
  groups.held = min64(max64(llround(options.fraction * (double)groups.count), 1), groups.count - 1);
  dt_status status;
  DT_TRY_GOTO(DT_NEW(groups.places, (size_t)groups.count));
  DT_TRY_GOTO(DT_NEW(groups.is_held, (size_t)groups.count));
  shuffle_key key = {.seed = options.seed, .tag = RANDOM_TAG(RANDOM_SPLIT, 0)};
  shuffle_fill(groups.places, groups.count, key, 1);
  if (options.stratify)
    DT_TRY_GOTO(choose_by_class(data->targets, &groups));
  else
    for (int64_t g = 0; g < groups.count; g++) groups.is_held[g] = groups.places[g] < groups.held;
  DT_TRY_GOTO(select_groups(data, rule, &groups, false, kept));
  DT_TRY_GOTO(select_groups(data, rule, &groups, true, held));
done:
  free(groups.places);
  free(groups.is_held);
  return status;
}
