#include "src/data/statistics/sample.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_ROWS = 256, MOST_VALUES = 1 << 20 };

/* `errors` keeps each column's largest rounding error in float32. */
static void add_row(row_sample *sample, const double *row, int width, double *errors) {
  double sum = 0;
  for (int c = 0; c < width; c++) {
    sample->largest = fmax(sample->largest, row[c]);
    sample->is_binary &= row[c] == 0 || row[c] == 1;
    errors[c] = fmax(errors[c], fabs(row[c] - (float)row[c]));
    sum += row[c];
  }
  sample->is_one_hot &= sample->is_binary && sum == 1;
}

static void find_lost_column(row_sample *sample, const norm_sums *sums, const double *errors) {
  for (int c = 0; c < sums->width && sample->lost_column < 0; c++) {
    norm_sums_column(sums, c, &sample->lost_mean, &sample->lost_deviation);
    if (norm_exceeds_float(sample->lost_mean, sample->lost_deviation, errors[c])) sample->lost_column = c;
  }
}

dt_status sample_rows(const rowset *rows, const file_list *side, row_sample *sample) {
  *sample = (row_sample){.largest = -INFINITY, .is_binary = true, .is_one_hot = true, .lost_column = -1};
  int width = side->row.width;
  int64_t count = min64(rows->rows, max64(min64(MOST_ROWS, MOST_VALUES / width), 2));
  norm_sums sums = {0};
  double *row = NULL;
  dt_status status;
  DT_TRY_GOTO(norm_sums_create(width, &sums));
  DT_TRY_GOTO(DT_NEW(row, 2 * (size_t)width));
  double *errors = row + width;
  for (int64_t i = 0; i < count; i++) {
    DT_TRY_GOTO(rowset_read(rows, side, rows->rows * i / count, 1, DT_F64, row));
    add_row(sample, row, width, errors);
    norm_sums_add_doubles(&sums, row, 1);
  }
  if (count > 0) find_lost_column(sample, &sums, errors);
done:
  norm_sums_free(&sums);
  free(row);
  return status;
}

dt_status sample_warn_of_rounding(const rowset *rows, const file_list *side, const char *advice) {
  if (!side->exceeds_float) return DT_OK;
  row_sample sample;
  DT_TRY(sample_rows(rows, side, &sample));
  if (sample.lost_column >= 0)
    log_warning(
        "%s has values of %.10g that vary by %.3g in column %d (from 0), which float32 cannot hold. %s",
        side->name, sample.lost_mean, sample.lost_deviation, sample.lost_column, advice);
  return DT_OK;
}
