/* A model's loss and confusion matrix over an iterator's rows. */
#pragma once

#include "src/data/loader/iterator.h"
#include "src/model/model.h"

/* Leaves to `data` the part of the model's normalisation that a plan does not do. Call it before rows are
 * read for one. */
static inline dt_status evaluate_prepare_data(const model *m, dataset *data) {
  return dataset_normalise_precisely(data, &m->input_norm, m->input_scale, &m->target_norm);
}

enum { CONFUSION_MAX_CLASSES = 1024 };

typedef struct {
  int64_t rows, wrong;
  double loss;        /* summed over the rows */
  int64_t *confusion; /* [classes][classes], by label and then guess; NULL for values or too many classes */
} eval_score;

/* Scores this rank's share of an iterator with any plan of the model. Free `confusion` even on failure. */
dt_status evaluate_rows(const model *m, backend_device *device, backend_plan *plan, iterator *rows,
                        eval_score *score);
