#include "src/data/rows/gaps.h"

#include "base/integer.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { PIECE_VALUES = 1 << 15 };

static dt_status add_rows(const rowset *rows, double *sums, double *counts) {
  const file_list *inputs = rows->data->inputs;
  int64_t width = inputs->row.width, most = divide_up(PIECE_VALUES, width);
  double *piece;
  DT_TRY(DT_NEW(piece, (size_t)(most * width)));
  dt_status status = DT_OK;
  for (int64_t first = 0; status == DT_OK && first < rows->rows; first += most) {
    int64_t count = min64(most, rows->rows - first);
    status = rowset_read(rows, inputs, first, count, DT_F64, piece);
    for (const double *row = piece; row < piece + count * width; row += width)
      for (int64_t c = 0; c < width; c++) {
        sums[c] += isnan(row[c]) ? 0 : row[c];
        counts[c] += !isnan(row[c]);
      }
  }
  free(piece);
  return status;
}

dt_status gaps_fill_with_means(const rowset *rows) {
  dataset *data = rows->data;
  int width = data->names.inputs.count;
  if (width == 0) return DT_OK;
  double *means;
  DT_TRY(DT_NEW(means, 2 * (size_t)width));
  double *counts = means + width;
  dt_status status = add_rows(rows, means, counts);
  for (int c = 0; status == DT_OK && c < width; c++) {
    means[c] /= counts[c];
    if (!isfinite(means[c]))
      status = DT_FAIL(DT_BAD_INPUT,
                       "%s: the column '%.60s' has %s in the training rows. Add it to ignore_columns.",
                       data->inputs->name, data->names.inputs.items[c],
                       counts[c] ? "values too large to add up" : "no values");
  }
  if (status == DT_OK)
    status = dataset_fill_gaps(data, &(schema){.inputs = data->names.inputs, .means = means});
  free(means);
  return status;
}
