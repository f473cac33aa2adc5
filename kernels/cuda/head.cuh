/* A narrow last layer, such as a classifier's: its forward, the loss and its backward in one kernel. Apart
 * they are three launches with almost no work in them. */
#pragma once

#include "kernels/cuda/plan.cuh"

/* Whether the plan's last stage, a dense one, is small enough for this to win. */
bool head_fits(const Plan &plan);

/* Layer::turn for such a stage. */
dt_status head_turn(const Work &work);
