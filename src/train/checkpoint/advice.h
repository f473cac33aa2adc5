/* What to do next, which depends on what the run folder holds and on overwrite=true. For rank 0. */
#pragma once

#include "src/train/checkpoint/folder.h"

/* Sets the message of a run that has stopped with a checkpoint, after the sentence `what`. */
dt_status advice_on_stop(const run_folder *folder, const char *what);

/* The same for one that has diverged. It reads the checkpoints, so no other thread may be writing them. */
dt_status advice_on_divergence(const run_folder *folder, const char *what);

/* For a run that resumes at a new lr or clip: warns if its weights have diverged already. */
void advice_on_resuming(const run_folder *folder);
