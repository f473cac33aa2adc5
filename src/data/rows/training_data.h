/* The training and validation rows that a run's keys name. */
#pragma once

#include "src/data/rows/split.h"

/* The keys of these names. Unset text is NULL or empty. */
typedef struct {
  const char *train, *train_x, *train_y, *valid, *valid_x, *valid_y;
  table_request request;
  glob_order_choice glob_order;
  const char *train_range, *valid_range;
  split_options split;
  row_rule rule;
} training_data_spec;

/* The inputs' form is train->data->inputs->row. */
typedef struct {
  rowset *train; /* at least one row */
  rowset *valid; /* NULL without validation data; else at least one row, of the same form */
} training_data;

/* Not collective: agree on the status afterwards. */
dt_status training_data_open(const training_data_spec *spec, training_data *data);

/* dataset_match_outputs for both sets. Classes were chosen if train->data->target_type is then DT_I32. */
dt_status training_data_match_outputs(training_data *data, label_mode mode, int outputs,
                                      bool ends_in_sigmoid);

void training_data_release(training_data *data);
