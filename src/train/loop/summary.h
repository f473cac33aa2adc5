/* run.json: what a report shows beside the metrics and the recipe. */
#pragma once

#include "src/train/loop/train.h"

/* Writes the ranks, their devices, and the last weights' confusion matrix on the validation rows. For a
 * trainer with a folder. Collective. */
dt_status summary_write(trainer *t);
