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
  double sums[SUM_COUNT] = {[SUM_LOSS] = own.loss,
                            [SUM_ROWS] = rows ? (double)rows->targets.count : 0,
                            [SUM_WRONG] = (double)own.wrong};
  DT_TRY(comm_sum_doubles(hw->ranks, sums, SUM_COUNT));
  figures->loss = sums[SUM_LOSS] / sums[SUM_ROWS];
  figures->error = m->classes ? sums[SUM_WRONG] / sums[SUM_ROWS] : NAN;
  figures->speech = (speech_scores){NAN, NAN};
  return DT_OK;
}

dt_status validation_score_speech(const hardware *hw, const model *m, const recordings *pairs,
                                  validation_figures *figures) {
  comm_busy(hw->ranks, "validating");
  if (hw->rank == 0) DT_TRY(speech_scores_measure(m, hw, pairs, &figures->speech));
  comm_busy(hw->ranks, NULL);
  return comm_broadcast(hw->ranks, &figures->speech, sizeof figures->speech);
}

bool validation_judge(validation_figures figures, monitor_choice monitor, int epoch, run_position *at) {
  bool is_first = at->best_epoch == 0, has_lowest_loss = is_first || figures.loss < at->best_loss;
  double figure = 0, better = -1; /* the sign of a change for the better */
  switch (monitor) {
  case MONITOR_LOSS: break;
  case MONITOR_ERROR: figure = figures.error; break;
  case MONITOR_STOI: figure = figures.speech.stoi, better = 1; break;
  case MONITOR_SI_SDR: figure = figures.speech.si_sdr, better = 1; break;
  }
  bool is_best =
      monitor == MONITOR_LOSS ? has_lowest_loss : is_first || better * figure > better * at->best_figure;
  if (has_lowest_loss) at->best_loss = figures.loss;
  if (is_best) at->best_epoch = epoch, at->best_figure = figure;
  at->stale_validations = is_best ? 0 : at->stale_validations + 1;
  return is_best;
}
