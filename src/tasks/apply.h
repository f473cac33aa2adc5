/* Applying a model to data files: the work of `eval` and `predict`. Both adjust the model to the data. */
#pragma once

#include "comm/comm.h"
#include "src/eval/evaluate.h"
#include "src/model/inference.h"

typedef enum { OUTPUT_RAW, OUTPUT_PROB, OUTPUT_LABEL } output_choice;

typedef struct {
  const char *range; /* as data_range_parse takes it */
  input_options input;
  device_choice device;
  int threads; /* 0 for all */
  inference_options inference;
} apply_options;

/* Scores the model on data with targets, by `*loss` unless that is NULL. `results` is evaluate_rows'. */
dt_status apply_evaluate(model *m, dataset *data, const apply_options *options, label_mode labels,
                         const loss_kind *loss, json_t *results);

/* Writes a .npy or .csv file with a row for each row of `data`. */
dt_status apply_predict(model *m, dataset *data, const apply_options *options, output_choice output,
                        const char *path);
