#include "src/formats/tables/labels.h"

#include "base/memory.h"

#include <stdlib.h>

static const element label_element = {.type = STORED_I32};

static dt_status read_labels(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  element_convert(label_element, (const int32_t *)t->state + first, (size_t)count, type, to);
  return DT_OK;
}

static void close_labels(table *t) { free(t->state); }

static const table_reader_ops label_reader = {.read = read_labels, .close = close_labels};

void labels_replace(table *t, int32_t *labels) {
  if (t->reader) t->reader->close(t);
  t->reader = &label_reader;
  t->state = labels;
  t->row = (row_form){.width = 1, .kind = ELEMENT_INTEGER};
  t->element = element_name(label_element);
  t->exceeds_float = false;
}

dt_status labels_hold(table *t) {
  int32_t *labels;
  DT_TRY(DT_NEW(labels, (size_t)t->rows));
  dt_status status = table_read(t, 0, t->rows, DT_I32, labels);
  labels_replace(t, labels);
  return status;
}

dt_status labels_attach(table *t, int32_t **labels) {
  DT_TRY(table_attach_targets(t));
  DT_TRY(DT_NEW(*labels, (size_t)t->rows));
  labels_replace(t->targets, *labels);
  return DT_OK;
}

void labels_renumber(table *t, const int *numbers) {
  int32_t *labels = t->state;
  for (int64_t row = 0; row < t->rows; row++) labels[row] = numbers[labels[row]];
}
