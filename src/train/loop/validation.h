/* The loss and the error on the validation rows, and which epoch they make the best. */
#pragma once

#include "kernels/plan.h"
#include "src/data/loader/iterator.h"
#include "src/model/model.h"
#include "src/train/checkpoint/position.h"
#include "src/train/hardware.h"

typedef struct {
  double loss;  /* the mean over the rows */
  double error; /* the fraction of wrong guesses; NAN without class labels */
} validation_figures;

/* Each rank evaluates the rows of its iterator, which is NULL if it has none, and all get the same figures.
 * Collective. */
dt_status validation_run(const hardware *hw, const model *m, backend_plan *plan, iterator *rows,
                         validation_figures *figures);

/* Notes an epoch's figures in `at`. True if it is the new best. */
bool validation_judge(validation_figures figures, monitor_choice monitor, int epoch, run_position *at);
