/* Holding out a random part of a data set, for validation. */
#pragma once

#include "src/data/rows/rowset.h"

typedef struct {
  double fraction; /* of the sentences, or rows */
  uint64_t seed;
  bool stratify; /* each class gives its share to within a row, and keeps at least one */
} split_options;

/* Divides a range into `held` and the rest, `kept`. Release both even on failure. */
dt_status split_rows(dataset *data, row_rule rule, data_range range, split_options options, rowset **kept,
                     rowset **held);
