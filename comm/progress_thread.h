/* The MPI exchange. MPI makes no progress behind its caller's back, and its non-blocking collectives take no
 * device memory, so a thread of ours makes the sums, one after another, while backward goes on. */
#pragma once

#include "comm/job.h"

/* Sets ranks->progress_thread, ranks->exchange and its name. Close it even after a failure. Collective. */
dt_status progress_thread_open(comm *ranks, transport_choice choice, backend_device *device);

/* Abandons any sum that is unfinished. Takes NULL. */
void progress_thread_close(progress_thread *self);
