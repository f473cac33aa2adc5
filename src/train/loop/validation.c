#include "src/train/loop/validation.h"

#include "src/eval/evaluate.h"

#include <math.h>

enum { SUM_LOSS, SUM_ROWS, SUM_WRONG, SUM_COUNT };

dt_status validation_run(const hardware *hw, const model *m, backend_plan *plan, iterator *rows,
                         validation_figures *figures) {
  evaluation own = {0};
  if (rows) {
    comm_busy(hw->ranks, "validating");
    DT_TRY(evaluate_sums(plan, rows, &own));
    comm_busy(hw->ranks, NULL);
  }
  double sums[SUM_COUNT] = {
      [SUM_LOSS] = own.loss, [SUM_ROWS] = rows ? (double)rows->rows : 0, [SUM_WRONG] = (double)own.wrong};
  DT_TRY(comm_sum_doubles(hw->ranks, sums, SUM_COUNT));
  figures->loss = sums[SUM_LOSS] / sums[SUM_ROWS];
  figures->error = m->classes ? sums[SUM_WRONG] / sums[SUM_ROWS] : NAN;
  return DT_OK;
}

bool validation_judge(validation_figures figures, monitor_choice monitor, int epoch, run_position *at) {
  bool is_first = at->best_epoch == 0, has_lowest_loss = is_first || figures.loss < at->best_loss;
  bool is_best = false;
  switch (monitor) {
  case MONITOR_LOSS: is_best = has_lowest_loss; break;
  case MONITOR_ERROR:
    is_best = is_first || figures.error < at->best_error;
    if (is_best) at->best_error = figures.error;
    break;
  }
  if (has_lowest_loss) at->best_loss = figures.loss;
  if (is_best) at->best_epoch = epoch;
  at->stale_validations = is_best ? 0 : at->stale_validations + 1;
  return is_best;
}
