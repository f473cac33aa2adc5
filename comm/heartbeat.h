/* The heartbeat: a thread that carries every rank's beat to every other, apart from all collectives.
 *
 * No rank is special, so the loss of any one, rank 0 included, is seen by all the rest. */
#pragma once

#include "comm/job.h"

/* Sets ranks->heartbeat. Collective. */
dt_status heartbeat_start(comm *ranks);

/* Returns once every rank has sent its last beat, so that MPI ends with no message under way. Takes NULL.
 * Collective. */
void heartbeat_stop(heartbeat *pulse);
