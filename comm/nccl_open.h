/* Opening NCCL on all ranks, or on none. */
#pragma once

#include "comm/job.h"

/* Connects the ranks through ranks->nccl, and sets ranks->nccl_group, ranks->exchange and its name. If NCCL
 * fails on any rank, or takes longer than the watchdog's timeout, `*refusal` holds the same reason on all,
 * and the job can go on without it. The status is that of the job itself. Collective. */
dt_status nccl_open(comm *ranks, backend_device *device, kept_failure *refusal);
