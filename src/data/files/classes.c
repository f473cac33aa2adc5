#include "src/data/files/classes.h"

#include "base/memory.h"
#include "src/formats/tables/labels.h"

#include <stdlib.h>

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

dt_status classes_number(file_list *targets, const table_request *request, name_list *classes) {
  const name_list *known = &request->known.classes;
  DT_TRY(gather_sorted(targets, classes));
  if (classes->count == 0) return DT_OK;
  if (known->count > 0 && (!request->may_differ || are_all_among(classes, known)))
    DT_TRY(names_copy(known, classes));
  for (int i = 0; i < targets->count; i++) DT_TRY(renumber(targets->tables[i], classes, targets->key));
  return DT_OK;
}
