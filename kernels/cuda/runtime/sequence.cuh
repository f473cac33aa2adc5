/* What goes by a sequence's live frames (kernels/sequence.h). */
#pragma once

#include "kernels/cuda/plan.cuh"

/* Fills plan.bunch_weights for `count` steps from `first`. Collective. */
dt_status sequence_weigh_frames(const Plan &plan, Stream stream, int first, int count);

/* Writes each frame's loss to context.row_losses. Training also gets the last stage's dy, and evaluation each
 * frame's label, or -1. */
dt_status sequence_loss(const Context &context);

/* In evaluation: zeroes the frames of the stage's input that are not live. */
dt_status sequence_clear_dead_frames(const Context &context, int stage);
