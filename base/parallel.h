/* Independent jobs that may fail or block, shared among short-lived threads. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* `worker` is below the thread count, and no two jobs under way have the same: it may pick a
 * scratch buffer. */
typedef dt_status parallel_job(void *context, int64_t index, int worker);

/* Runs jobs 0 .. count - 1 on up to `threads` threads, the caller's among them. The failure with the lowest
 * index comes back with its message, whatever the timing. */
dt_status parallel_run(int threads, int64_t count, parallel_job *job, void *context);
