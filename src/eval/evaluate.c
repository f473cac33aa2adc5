#include "src/eval/evaluate.h"

#include "base/memory.h"

#include <stdlib.h>

/* Counts a slab's guesses against its labels, which are fetched back from the device. */
static dt_status count_guesses(backend_device *device, const iterator_slab *part, const int32_t *guesses,
                               int classes, int64_t *confusion) {
  row_descriptor *rows;
  DT_TRY(DT_NEW(rows, (size_t)part->rows));
  int32_t *labels = NULL;
  dt_status status;
  DT_TRY_GOTO(device->ops->copy(device, rows, part->data.rows, (size_t)part->rows * sizeof *rows, NULL));
  size_t count = 0;
  for (int64_t i = 0; i < part->rows; i++)
    if ((size_t)rows[i].target >= count) count = (size_t)rows[i].target + 1;
  DT_TRY_GOTO(DT_NEW(labels, count));
  DT_TRY_GOTO(device->ops->copy(device, labels, part->data.targets, count * sizeof *labels, NULL));
  for (int64_t i = 0; i < part->rows; i++) confusion[labels[rows[i].target] * classes + guesses[i]]++;
done:
  free(labels);
  free(rows);
  return status;
}

dt_status evaluate_rows(const model *m, backend_device *device, backend_plan *plan, iterator *rows,
                        eval_score *score) {
  *score = (eval_score){0};
  int classes = model_class_count(m);
  int32_t *guesses = NULL;
  if (m->classes && classes <= CONFUSION_MAX_CLASSES) {
    DT_TRY(DT_NEW(score->confusion, (size_t)classes * (size_t)classes));
    DT_TRY(DT_NEW(guesses, (size_t)rows->slab_rows));
  }
  dt_status status = DT_OK;
  for (int64_t index = 0; index < rows->slabs; index++) {
    iterator_slab part;
    evaluation result = {.guesses = guesses};
    DT_TRY_GOTO(iterator_fetch(rows, index, &part));
    DT_TRY_GOTO(plan_evaluate(plan, &part.data, 0, part.rows, &result));
    if (guesses) DT_TRY_GOTO(count_guesses(device, &part, guesses, classes, score->confusion));
    score->rows += part.rows;
    score->wrong += result.wrong;
    score->loss += result.loss;
  }
done:
  free(guesses);
  return status;
}
