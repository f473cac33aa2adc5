/* Sequences: with gather_spec's is_sequence, a row is T = `context` consecutive frames of a sentence, and
 * every stage's shape is T high.
 *
 * Rows. Frame t of a row is the slab's frame `first` + t, and its target is row `target` + t of the slab's:
 * a class label, or loss_target_planes times the outputs in floats. The frames up to `high` are *live*, and a
 * row has at least one. The others read nothing of the slab, and are zero in the first stage's input.
 *
 * Training. Stages take those zeros as frames like any other, as PyTorch does after pad_sequence, so
 * batchnorm counts them. The loss is the mean over the live frames of the whole bunch, of all bunch_ranks, of
 * loss.h's loss of one frame. A launch records it times the bunch's rows, as it does any mean.
 *
 * Evaluation. A live frame's result is that of a row of the live frames alone. `loss` and `wrong` are summed
 * over the live frames, and `outputs` and `guesses` have an entry for each of a row's T frames.
 *
 * Carried state. In a plan that `carries`, row i of a plan_evaluate goes on where row i of the last one
 * ended: GRUs keep their state, and causal convolutions their past frames. A row whose `first` equals its
 * `low` starts a sentence, from zeros; `low` is not otherwise read. Only a sentence's last piece may have
 * fewer than T live frames. A call takes at most eval_rows rows. */
#pragma once

#include "kernels/plan_spec.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The frames of a row that each have a target: T, or 1 where rows are no sequences. */
static inline int plan_frames(const plan_spec *spec) {
  return spec->gather.is_sequence ? spec->gather.context : 1;
}

/* Whether the loss's mean divides by other than the rows: by the live frames, or by their classes' weights.
 */
static inline bool plan_weighs_frames(const plan_spec *spec) {
  return spec->gather.is_sequence || (spec->loss == LOSS_XENT && spec->class_weights);
}

PORTABLE int sequence_live_frames(row_descriptor row, int frames) {
  return row.high - row.first < frames ? row.high - row.first + 1 : frames;
}

PORTABLE bool sequence_continues(row_descriptor row) { return row.first != row.low; }

/* Whether it is a convolution with padding before its first frame, and none after its last. */
static inline bool stage_is_causal(const stage *s) {
  const window *w = &s->window;
  return s->kind == STAGE_CONV && w->pad_y > 0 && w->stride_y == 1 &&
         s->out.height == s->in.height + w->pad_y + 1 - window_reach_y(w);
}

/* Whether a frame of its output reads later frames of its input. Evaluation first zeroes those of the input
 * that are not live. */
static inline bool stage_looks_ahead(const stage *s) {
  return s->window.height > 1 && s->in.height == s->out.height &&
         (s->kind == STAGE_UPCONV || s->window.pad_y < window_reach_y(&s->window) - 1);
}

/* Refuses what does not go with sequences, or without them. */
dt_status sequence_check(const plan_spec *spec);

/* For a plan that carries: puts a STAGE_HISTORY before each convolution that reads past frames, in place of
 * its padding. Its output is those frames and then its input. `stages` has room for twice `count`. Returns
 * the new count. */
int sequence_add_histories(stage *stages, int count);

#ifdef __cplusplus
}
#endif
