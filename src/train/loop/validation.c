#include "src/train/loop/validation.h"

#include <math.h>

enum { SUM_LOSS, SUM_ROWS, SUM_WRONG, SUM_LABELLED, SUM_COUNT };

static dt_status evaluate_share(backend_plan *plan, iterator *rows, double sums[SUM_COUNT]) {
  for (int64_t i = 0; i < rows->slabs; i++) {
    iterator_slab part;
    evaluation result = {0};
    DT_TRY(iterator_fetch(rows, i, &part));
    DT_TRY(plan_evaluate(plan, &part.data, 0, part.rows, &result));
    sums[SUM_LOSS] += result.loss;
    sums[SUM_ROWS] += (double)part.rows;
    sums[SUM_WRONG] += (double)result.wrong;
    if (part.data.target_type == DT_I32) sums[SUM_LABELLED] += (double)part.rows;
  }
  return DT_OK;
}

dt_status validation_run(const hardware *hw, backend_plan *plan, iterator *rows,
                         validation_figures *figures) {
  double sums[SUM_COUNT] = {0};
  if (rows) {
    comm_busy(hw->ranks, "validating");
    DT_TRY(evaluate_share(plan, rows, sums));
    comm_busy(hw->ranks, NULL);
  }
  DT_TRY(comm_sum_doubles(hw->ranks, sums, SUM_COUNT));
  figures->loss = sums[SUM_LOSS] / sums[SUM_ROWS];
  figures->error = sums[SUM_LABELLED] > 0 ? sums[SUM_WRONG] / sums[SUM_LABELLED] : NAN;
  return DT_OK;
}
