/* Reasons to stop early with a checkpoint: signals and clocks. They only vote, and the ranks agree on
 * a step. */
#pragma once

#include <stdbool.h>

typedef struct {
  double time_limit, job_end; /* moments on clock_seconds(); INFINITY for none */
} stop_clock;

/* From now on SIGUSR1, SIGTERM and SIGINT set a flag. A later SIGINT, over a second after the
 * first, kills. */
void stop_catch_signals(void);

/* Whether SIGINT has come. */
bool stop_was_interrupted(void);

/* Runs out `time_limit` seconds after the program started (never, for 0), or shortly before
 * SLURM_JOB_END_TIME. */
stop_clock stop_clock_start(double time_limit);

/* Why this rank wants to stop, as in "stopped by SIGUSR1"; NULL if it does not. */
const char *stop_reason(const stop_clock *clock);
