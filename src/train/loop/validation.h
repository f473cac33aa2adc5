/* The loss and the error on the validation rows, and which epoch they make the best. */
#pragma once

#include "kernels/plan.h"
#include "src/data/loader/iterator.h"
#include "src/model/model.h"
#include "src/train/checkpoint/position.h"
#include "src/train/loop/speech_scores.h"

typedef struct {
  double loss;          /* the mean over the rows, or over the frames of sequences */
  double error;         /* the fraction of wrong guesses; NAN without class labels */
  speech_scores speech; /* NAN without pairs of recordings */
} validation_figures;

/* Each rank evaluates the rows of its iterator, which is NULL if it has none, and all get the same figures.
 * Collective. */
dt_status validation_run(const hardware *hw, const model *m, backend_plan *plan, iterator *rows,
                         validation_figures *figures);

/* Sets `speech`, by the weights in rank 0's model. Collective. */
dt_status validation_score_speech(const hardware *hw, const model *m, const recordings *pairs,
                                  validation_figures *figures);

/* Notes an epoch's figures in `at`. True if it is the new best. */
bool validation_judge(validation_figures figures, monitor_choice monitor, int epoch, run_position *at);
