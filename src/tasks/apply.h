/* Applying a model to data files: the work of `eval` and `predict`. Both read the keys range, input_scale,
 * layout, device, threads and precision, and adjust the model to the data. */
#pragma once

#include "src/eval/evaluate.h"
#include "src/model/inference.h"

/* Scores the model on the keys x and y, by the keys labels and loss where they are given. Free
 * `score->confusion`, on failure too. */
dt_status apply_evaluate(model *m, config *settings, eval_score *score);

/* Writes a .npy file with a row for each row of `inputs`, as the key `output` asks. */
dt_status apply_predict(model *m, config *settings, const char *inputs, const char *path);
