/* run.json: what a report shows beside the metrics and the recipe. */
#pragma once

#include "src/train/loop/train.h"

/* Writes the ranks, their devices, and the best model's results on the validation rows. For a finished
 * trainer with a folder, whose plan and model may then hold the best weights. Collective. */
dt_status summary_write(trainer *t);
