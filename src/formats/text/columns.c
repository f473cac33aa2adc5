#include "src/formats/text/columns.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "src/formats/text/cell.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define UNNAMED "column"

typedef struct {
  int *columns, count;
} column_list;

typedef struct {
  const char *path;
  const text_layout *layout;
  table_request request;
  int count;
  int *by_name;  /* the columns in the order of their names, whatever the letter case */
  bool *is_used; /* or ruled out */
  column_list inputs, targets, ignored;
} chooser;

static const char *name_of(const chooser *c, int column) { return c->layout->names.items[column]; }

/* ---- Finding a column ---- */

static int compare_names(const void *a, const void *b, void *context) {
  int first = *(const int *)a, second = *(const int *)b;
  int order = strcasecmp(name_of(context, first), name_of(context, second));
  return order ? order : first - second;
}

/* The column of that name, or else the one that has it in another letter case, or else -1. */
static dt_status find_name(const chooser *c, const char *name, int *column) {
  int low = 0, end = c->count, exact = 0;
  while (low < end) {
    int middle = (low + end) / 2;
    if (strcasecmp(name_of(c, c->by_name[middle]), name) < 0)
      low = middle + 1;
    else
      end = middle;
  }
  *column = -1;
  for (; end < c->count && strcasecmp(name_of(c, c->by_name[end]), name) == 0; end++) {
    bool is_exact = strcmp(name_of(c, c->by_name[end]), name) == 0;
    if (is_exact || end == low) *column = c->by_name[end];
    exact += is_exact;
  }
  if (exact == 1 || end - low <= 1) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s: columns %d and %d are both called '%.60s'. Rename one.", c->path,
                 c->by_name[low] + 1, c->by_name[low + 1] + 1, name);
}

static dt_status refuse_absent(const chooser *c, const char *name, const char *reason, const char *key) {
  char listed[NAMES_TEXT_BYTES];
  if (!c->layout->has_header)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has no header, and so no column '%.60s', which %s. Give %s numbers from 1 to %d.",
                   c->path, name, reason, key, c->count);
  nearest_word search = {.typed = name};
  for (int i = 0; i < c->count; i++) text_consider(&search, name_of(c, i));
  if (search.best)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has no column '%.60s', which %s. The nearest is '%.60s'. Check the header and %s.",
                   c->path, name, reason, search.best, key);
  return DT_FAIL(DT_BAD_INPUT, "%s has no column '%.60s', which %s. It has %s. Check the header and %s.",
                 c->path, name, reason, names_format(&c->layout->names, listed), key);
}

static void take(chooser *c, column_list *list, int column) {
  c->is_used[column] = true;
  list->columns[list->count++] = column;
}

/* ---- The keys ---- */

/* "3" or "3-7", within the table. */
static bool read_span(const chooser *c, const char *item, long *first, long *last) {
  char *end;
  *first = *last = strtol(item, &end, 10);
  if (*end == '-') *last = strtol(end + 1, &end, 10);
  return !*end && *first >= 1 && *first <= *last && *last <= c->count;
}

/* A key that is `meant_elsewhere` is for the other file of a pair, and counts here only where its names are
 * found. */
static dt_status take_item(chooser *c, const char *key, const char *item, bool meant_elsewhere,
                           column_list *list) {
  int named;
  long first, last;
  DT_TRY(find_name(c, item, &named));
  bool is_span = read_span(c, item, &first, &last);
  if (meant_elsewhere && (named < 0 || is_span || c->is_used[named] || !c->layout->has_header)) return DT_OK;
  if (named < 0 && !is_span) return refuse_absent(c, item, "is asked for", key);
  if (named >= 0 && is_span && first != named + 1)
    log_warning("%s takes %s for the name of column %d of %s, and not for a number.", key, item, named + 1,
                c->path);
  if (named >= 0) first = last = named + 1;
  for (int column = (int)first - 1; column < last; column++) {
    if (c->is_used[column])
      return DT_FAIL(DT_BAD_INPUT,
                     "%s: the column '%.60s' is given twice among x_columns, y_columns and ignore_columns. "
                     "Give it once.",
                     c->path, name_of(c, column));
    take(c, list, column);
  }
  return DT_OK;
}

/* A name may hold commas if it stands alone. */
static dt_status take_listed(chooser *c, const char *key, const char *text, bool meant_elsewhere,
                             column_list *list) {
  if (!text) return DT_OK;
  int whole;
  DT_TRY(find_name(c, text, &whole));
  char *copy = strdup(text);
  dt_status status = copy ? DT_OK : memory_fail((double)strlen(text), key);
  for (char *rest = copy; status == DT_OK && rest;) {
    const char *item = text_trim(strsep(&rest, whole < 0 ? "," : ""));
    if (*item) status = take_item(c, key, item, meant_elsewhere, list);
  }
  free(copy);
  return status;
}

/* ---- The names that are known ---- */

/* Sets `*absent` to the first name that no free column has, and else to NULL and takes them all. */
static dt_status take_known(chooser *c, const name_list *known, column_list *list, const char **absent) {
  *absent = NULL;
  for (int i = 0; i < known->count && !*absent; i++) {
    int column;
    DT_TRY(find_name(c, known->items[i], &column));
    if (column < 0 || c->is_used[column])
      *absent = known->items[i];
    else
      take(c, list, column);
  }
  while (*absent && list->count > 0) c->is_used[list->columns[--list->count]] = false;
  return DT_OK;
}

/* Columns that a key has chosen go in the known order, if they are the known ones. */
static dt_status order_as_known(chooser *c, const name_list *known, column_list *list) {
  if (known->count != list->count || !c->layout->has_header) return DT_OK;
  bool *was_used = c->is_used;
  column_list ordered = {0};
  const char *absent;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(c->is_used, (size_t)c->count));
  DT_TRY_GOTO(DT_NEW(ordered.columns, (size_t)c->count));
  memset(c->is_used, true, (size_t)c->count);
  for (int i = 0; i < list->count; i++) c->is_used[list->columns[i]] = false;
  DT_TRY_GOTO(take_known(c, known, &ordered, &absent));
  memcpy(list->columns, ordered.columns, (size_t)ordered.count * sizeof *list->columns);
done:
  free(ordered.columns);
  free(c->is_used);
  c->is_used = was_used;
  return status;
}

static bool are_unnamed(const name_list *names) {
  int64_t number;
  for (int i = 0; i < names->count; i++)
    if (strncmp(names->items[i], UNNAMED, strlen(UNNAMED)) != 0 ||
        !text_to_integer(names->items[i] + strlen(UNNAMED), &number))
      return false;
  return true;
}

static bool must_fit(const chooser *c) { return !c->request.may_differ || c->request.keys_are_settled; }

static int count_free(const chooser *c) {
  int count = 0;
  for (int column = 0; column < c->count; column++) count += !c->is_used[column];
  return count;
}

static void take_rest(chooser *c, column_list *list) {
  for (int column = 0; column < c->count; column++) {
    if (c->is_used[column]) continue;
    if (c->request.surveys && column_is_text(c->layout->profiles[column]))
      log_info("%s: the column '%.60s' holds text", c->path, name_of(c, column));
    else
      take(c, list, column);
  }
}

/* ---- The two sides ---- */

static dt_status choose_targets(chooser *c) {
  const name_list *known = &c->request.known.targets;
  const char *absent = NULL;
  if (c->request.wants == WANTS_INPUTS) return DT_OK;
  if (c->targets.count > 0) return order_as_known(c, known, &c->targets);
  DT_TRY(take_known(c, known, &c->targets, &absent));
  if (c->targets.count > 0) return DT_OK;
  bool is_bound = absent && must_fit(c);
  if (c->request.wants == WANTS_TARGETS && (!is_bound || !c->layout->has_header || count_free(c) == 1)) {
    take_rest(c, &c->targets);
    return DT_OK;
  }
  if (is_bound) return refuse_absent(c, absent, "holds the targets in the training data", "y_columns");
  char listed[NAMES_TEXT_BYTES];
  return DT_FAIL(DT_BAD_INPUT,
                 "%s: which columns are the targets? Set y_columns, by name or by number from 1, as in "
                 "y_columns=%d. The columns are %s.",
                 c->path, c->count, names_format(&c->layout->names, listed));
}

/* Without names, columns are known only by their order, so none may be left over. */
static dt_status take_inputs_in_order(chooser *c) {
  const schema *known = &c->request.known;
  const char *absent;
  if (c->request.wants == WANTS_INPUTS && count_free(c) == known->inputs.count + known->targets.count &&
      !c->layout->has_header)
    DT_TRY(take_known(c, &known->targets, &c->targets, &absent));
  take_rest(c, &c->inputs);
  if (!must_fit(c)) return DT_OK;
  char listed[NAMES_TEXT_BYTES];
  if (c->inputs.count != known->inputs.count)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has %d columns for the training data's %d inputs, and no names to match them by. Set "
                   "x_columns or ignore_columns.",
                   c->path, c->inputs.count, known->inputs.count);
  if (!are_unnamed(&known->inputs))
    log_warning("%s has no header, so its columns are taken for %s, in that order.", c->path,
                names_format(&known->inputs, listed));
  return DT_OK;
}

static dt_status choose_inputs(chooser *c) {
  const name_list *known = &c->request.known.inputs;
  const char *absent = NULL;
  if (c->request.wants == WANTS_TARGETS) return DT_OK;
  if (c->inputs.count > 0) return order_as_known(c, known, &c->inputs);
  if (c->layout->has_header) DT_TRY(take_known(c, known, &c->inputs, &absent));
  if (c->inputs.count > 0) return DT_OK;
  if (known->count > 0 && (!c->layout->has_header || are_unnamed(known))) return take_inputs_in_order(c);
  if (absent && must_fit(c)) return refuse_absent(c, absent, "is an input in the training data", "x_columns");
  if (absent)
    log_warning("%s has no column '%.60s', which the model in init takes, so its own columns are the inputs, "
                "in their order.",
                c->path, absent);
  take_rest(c, &c->inputs);
  for (int i = 0; i < c->inputs.count; i++) {
    int column = c->inputs.columns[i];
    if (c->request.may_differ && c->layout->rows >= 10 &&
        c->layout->profiles[column].steps == c->layout->rows - 1)
      log_warning(
          "%s: the column '%.60s' counts the rows. Unless it is meant as an input, add it to ignore_columns.",
          c->path, name_of(c, column));
  }
  return DT_OK;
}

/* ---- Putting it together ---- */

static bool names_classes(const chooser *c) {
  if (c->targets.count != 1) return false;
  if (c->request.classes_are_text) return true;
  column_profile p = c->layout->profiles[c->targets.columns[0]];
  const name_list *known = &c->request.known.classes;
  for (int i = 0; !c->request.may_differ && i < known->count; i++)
    if (cell_interpret(known->items[i]).kind != CELL_NUMBER) return true;
  if (c->request.wants_values) return column_is_text(p);
  return p.texts + p.truths > (c->request.wants_classes ? 0 : p.numbers);
}

static dt_status record(const chooser *c, const column_list *list, column_role role, name_list *names,
                        column_choice *choice) {
  for (int i = 0; i < list->count; i++) {
    int column = list->columns[i], same;
    const char *name = name_of(c, column);
    if (!cell_is_utf8(name))
      return DT_FAIL(DT_BAD_INPUT,
                     "%s: the name of column %d is not UTF-8 text. Save the file as CSV in UTF-8.", c->path,
                     column + 1);
    DT_TRY(find_name(c, name, &same)); /* which refuses a second of that name */
    choice->uses[column] = (column_use){role, i};
    DT_TRY(names_add(names, name));
  }
  return DT_OK;
}

/* An index, as pandas and R write it, and columns without a name or a value are used only if a key says so.
 */
static dt_status name_the_unnamed(const char *path, text_layout *layout, bool *is_spare,
                                  column_choice *choice) {
  int unnamed = 0; /* an index of several levels takes as many columns */
  for (int column = 0; column < layout->names.count; column++) {
    char **name = &layout->names.items[column];
    if (**name && strncmp(*name, "Unnamed: ", 9) != 0) continue;
    bool is_empty = column_is_empty(layout->profiles[column]),
         is_index = layout->has_header && (column == unnamed++ || strncmp(*name, "Unnamed: 0", 10) == 0);
    if (is_empty && !is_index) choice->uses[column].role = COLUMN_EMPTY;
    is_spare[column] = is_empty || is_index;
    if (is_index && !is_empty)
      log_info("%s: column %d has no name, and is taken for an index", path, column + 1);
    if (**name) continue;
    char *numbered;
    if (asprintf(&numbered, UNNAMED "%d", column + 1) < 0) return memory_fail(16, "a name");
    free(*name);
    *name = numbered;
  }
  return DT_OK;
}

static dt_status choose(chooser *c, const bool *is_spare, column_choice *choice) {
  table_request *r = &c->request;
  if (r->keys_are_settled && c->layout->has_header &&
      (r->wants == WANTS_TARGETS ? r->known.targets : r->known.inputs).count > 0)
    r->x_columns = r->y_columns = r->ignore_columns = NULL;
  if (r->wants != WANTS_TARGETS) DT_TRY(take_listed(c, "x_columns", r->x_columns, false, &c->inputs));
  DT_TRY(take_listed(c, "y_columns", r->y_columns, r->wants == WANTS_INPUTS, &c->targets));
  DT_TRY(take_listed(c, "ignore_columns", r->ignore_columns, r->wants == WANTS_TARGETS, &c->ignored));
  for (int i = 0; i < c->ignored.count; i++) choice->uses[c->ignored.columns[i]].role = COLUMN_IGNORED;
  for (int column = 0; column < c->count; column++) c->is_used[column] |= is_spare[column];
  DT_TRY(choose_targets(c));
  DT_TRY(choose_inputs(c));
  if (r->wants == WANTS_INPUTS) c->targets.count = 0;
  if ((r->wants == WANTS_TARGETS ? c->targets : c->inputs).count == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has no column left for the %s. Check its separator, and the keys that choose columns.",
                   c->path, r->wants == WANTS_TARGETS ? "targets" : "inputs");
  choice->has_classes = names_classes(c);
  DT_TRY(record(c, &c->inputs, COLUMN_INPUT, &choice->inputs, choice));
  return record(c, &c->targets, choice->has_classes ? COLUMN_CLASS : COLUMN_TARGET, &choice->targets, choice);
}

dt_status columns_choose(const char *path, text_layout *layout, const table_request *request,
                         column_choice *choice) {
  *choice = (column_choice){0};
  size_t count = (size_t)layout->names.count;
  chooser c = {.path = path, .layout = layout, .request = *request, .count = (int)count};
  dt_status status;
  DT_TRY_GOTO(DT_NEW(choice->uses, count));
  DT_TRY_GOTO(DT_NEW(c.is_used, 2 * count));
  DT_TRY_GOTO(DT_NEW(c.by_name, 4 * count));
  c.inputs.columns = c.by_name + count;
  c.targets.columns = c.by_name + 2 * count;
  c.ignored.columns = c.by_name + 3 * count;
  bool *is_spare = c.is_used + count;
  DT_TRY_GOTO(name_the_unnamed(path, layout, is_spare, choice));
  for (int column = 0; column < c.count; column++) c.by_name[column] = column;
  qsort_r(c.by_name, count, sizeof *c.by_name, compare_names, &c);
  status = choose(&c, is_spare, choice);
done:
  free(c.is_used);
  free(c.by_name);
  return status;
}

void columns_free(column_choice *choice) {
  free(choice->uses);
  names_free(&choice->inputs);
  names_free(&choice->targets);
}
