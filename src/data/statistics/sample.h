/* A look at rows spread over a row set, for warnings that must not cost a pass over the data. */
#pragma once

#include "src/data/rows/rowset.h"

typedef struct {
  double largest;
  bool is_binary;  /* every value is 0 or 1 */
  bool is_one_hot; /* and each row has one 1 */
  int lost_column; /* the first whose variation float32 rounds away or underflows, or -1 */
  double lost_mean, lost_deviation;
} row_sample;

/* `side` is the row set's inputs or its targets. The values are the files' own. */
dt_status sample_rows(const rowset *rows, const file_list *side, row_sample *sample);

/* Warns, ending with `advice`, of a lost column. Reads nothing of files whose type float32 holds. */
dt_status sample_warn_of_rounding(const rowset *rows, const file_list *side, const char *advice);
