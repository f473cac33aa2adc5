/* The loss and the error on the validation rows. */
#pragma once

#include "kernels/plan.h"
#include "src/data/loader/iterator.h"
#include "src/train/hardware.h"

typedef struct {
  double loss;  /* the mean over the rows */
  double error; /* the fraction of wrong guesses; NAN without class labels */
} validation_figures;

/* Each rank evaluates the rows of its iterator, which is NULL if it has none, and all get the same figures.
 * Collective. */
dt_status validation_run(const hardware *hw, backend_plan *plan, iterator *rows, validation_figures *figures);
