/* A model's loss and confusion matrix over an iterator's rows. */
#pragma once

#include "src/data/loader/iterator.h"
#include "src/model/model.h"

enum { CONFUSION_MAX_CLASSES = 1024 };

typedef struct {
  int64_t rows, wrong;
  double loss;        /* summed over the rows */
  int64_t *confusion; /* [classes][classes], by label and then guess; NULL for values or too many classes */
} eval_score;

/* Scores this rank's share of an iterator with any plan of the model. Free `confusion` even on failure. */
dt_status evaluate_rows(const model *m, backend_device *device, backend_plan *plan, iterator *rows,
                        eval_score *score);
