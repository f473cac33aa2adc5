/* How good a model is on rows with targets, as the JSON that `eval` prints. The figures are defined as
 * scikit-learn's are, of what `predict` writes. docs/using-a-model.md lists them. */
#pragma once

#include "src/eval/pass.h"

#include <jansson.h>

/* Leaves to `data` the part of the model's normalisation that a plan does not do. Call it before rows are
 * read for one. */
static inline dt_status evaluate_prepare_data(const model *m, dataset *data) {
  return dataset_normalise_precisely(data, &m->input_norm, m->input_scale, &m->target_norm);
}

/* The loss and the wrong guesses alone, of this rank's share. No output leaves the device. */
dt_status evaluate_sums(backend_plan *plan, iterator *rows, evaluation *sums);

/* Adds the figures to the object `results`, and unless it is NULL, what a report draws to `plots`: "roc" or
 * "parity". A figure that is not finite is null. Collective among the pass's ranks. */
dt_status evaluate_rows(const eval_pass *pass, json_t *results, json_t *plots);
