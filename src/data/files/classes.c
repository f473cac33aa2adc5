#include "src/data/files/classes.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "src/formats/tables/labels.h"

#include <stdlib.h>
#include <string.h>

static dt_status gather_sorted(const file_list *targets, name_list *classes) {
  for (int i = 0; i < targets->count; i++) {
    const name_list *own = &targets->tables[i]->classes;
    for (int c = 0; c < own->count; c++) DT_TRY(names_add(classes, own->items[c]));
  }
  names_sort(classes);
  return DT_OK;
}

static bool are_all_among(const name_list *some, const name_list *all) {
  for (int c = 0; c < some->count; c++)
    if (names_find(all, some->items[c], c) < 0) return false;
  return true;
}

static dt_status renumber(table *t, const name_list *classes, const char *key) {
  char listed[NAMES_TEXT_BYTES];
  if (t->classes.count == 0 && t->rows > 0)
    return DT_FAIL(DT_BAD_INPUT, "%s has numbers where other files name the classes (%s). Check %s.", t->path,
                   names_format(classes, listed), key);
  int *numbers;
  DT_TRY(DT_NEW(numbers, (size_t)t->classes.count));
  dt_status status = DT_OK;
  for (int c = 0; status == DT_OK && c < t->classes.count; c++) {
    numbers[c] = names_find(classes, t->classes.items[c], c);
    if (numbers[c] < 0)
      status = DT_FAIL(DT_BAD_INPUT,
                       "%s has the class '%.60s', which the training data lacks: that has %s. Rename or "
                       "remove it, or check %s.",
                       t->path, t->classes.items[c], names_format(classes, listed), key);
  }
  if (status == DT_OK) labels_renumber(t, numbers);
  free(numbers);
  return status;
}

/* `classes` holds those that were found. */
static dt_status settle(file_list *targets, const known_classes *known, name_list *classes) {
  if (known->names.count > 0 && (!known->may_differ || are_all_among(classes, &known->names)))
    DT_TRY(names_copy(&known->names, classes));
  for (int i = 0; i < targets->count; i++) DT_TRY(renumber(targets->tables[i], classes, targets->key));
  return DT_OK;
}

dt_status classes_number(file_list *targets, const known_classes *known, name_list *classes) {
  DT_TRY(gather_sorted(targets, classes));
  if (classes->count == 0) return DT_OK;
  if (known->names.count == 0 && !known->may_differ)
    log_warning("%s names its classes and the training data did not, so they are numbered in sorted order.",
                targets->name);
  return settle(targets, known, classes);
}

/* ---- Numbers as names ---- */

static int compare_values(const void *a, const void *b) {
  double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

static int compare_as_numbers(const void *a, const void *b) {
  double values[] = {strtod(*(char *const *)a, NULL), strtod(*(char *const *)b, NULL)};
  return compare_values(values, values + 1);
}

/* Makes `t` a table of labels, with a class for each number in it. */
static dt_status name_numbers(table *t) {
  size_t rows = (size_t)t->rows, count = 0;
  double *values = NULL;
  int32_t *labels = NULL;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(values, 2 * rows));
  DT_TRY_GOTO(DT_NEW(labels, rows));
  DT_TRY_GOTO(table_read(t, 0, t->rows, DT_F64, values));
  double *distinct = memcpy(values + rows, values, rows * sizeof *values);
  qsort(distinct, rows, sizeof *distinct, compare_values);
  for (size_t row = 0; row < rows; row++) {
    if (count > 0 && distinct[row] == distinct[count - 1]) continue;
    char name[NUMBER_TEXT_BYTES];
    distinct[count++] = distinct[row];
    DT_TRY_GOTO(names_add(&t->classes, text_from_number(distinct[row] + 0.0, name))); /* -0 is 0 */
  }
  for (size_t row = 0; row < rows; row++)
    labels[row] =
        (int32_t)((double *)bsearch(values + row, distinct, count, sizeof *distinct, compare_values) -
                  distinct);
  labels_replace(t, labels);
  labels = NULL;
done:
  free(labels);
  free(values);
  return status;
}

/* Labels from 0 mean what they do in any other format, even if some never occur. */
static dt_status complete_from_zero(name_list *classes, int count) {
  for (int c = 0; c < classes->count; c++) {
    int64_t label;
    if (!text_to_integer(classes->items[c], &label) || label < 0 || label >= count) return DT_OK;
  }
  names_free(classes);
  char name[NUMBER_TEXT_BYTES];
  for (int label = 0; label < count; label++) DT_TRY(names_add(classes, text_from_number(label, name)));
  return DT_OK;
}

/* Labels in an array are places among the known classes, which need not be how their owner numbered them. */
static void warn_of_places(const file_list *targets, const name_list *known) {
  char number[NUMBER_TEXT_BYTES], listed[NAMES_TEXT_BYTES];
  for (int c = 0; c < known->count; c++) {
    if (strcmp(known->items[c], text_from_number(c, number)) == 0) continue;
    log_warning("%s has no class names, so its labels 0, 1, ... are taken for %s, in that order.",
                targets->name, names_format(known, listed));
    return;
  }
}

dt_status classes_from_numbers(file_list *targets, const known_classes *known, int count,
                               name_list *classes) {
  bool is_array = targets->tables[0]->columns.count == 0;
  if (is_array && !known->may_differ) warn_of_places(targets, &known->names);
  if (is_array || (!known->may_differ && known->names.count == 0)) return DT_OK;
  for (int i = 0; i < targets->count; i++) DT_TRY(name_numbers(targets->tables[i]));
  DT_TRY(gather_sorted(targets, classes));
  qsort((void *)classes->items, (size_t)classes->count, sizeof *classes->items, compare_as_numbers);
  if (!are_all_among(classes, &known->names)) DT_TRY(complete_from_zero(classes, count));
  return settle(targets, known, classes);
}
