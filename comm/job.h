/* What the files of comm/ share: the job's structure, and the way they call MPI. */
#pragma once

#include "base/failure.h"
#include "comm/comm.h"
#include "comm/nccl/module.h"
#include "comm/watchdog.h"

#include <mpi.h>
#include <stdatomic.h>

typedef struct heartbeat heartbeat;
typedef struct progress_thread progress_thread;

struct comm {
  int rank, size;
  int node_rank, node_size;
  char host[BEAT_HOST_BYTES];
  bool has_mpi; /* MPI was started. Host collectives use MPI_COMM_WORLD, and each thread a copy of it */
  MPI_Comm node;

  kept_failure agreed; /* the one that ended the collectives */

  watchdog *watchdog;
  heartbeat *heartbeat;

  communicator exchange;
  char exchange_name[64];
  progress_thread *progress_thread; /* the MPI exchange, while open */
  const nccl_module *nccl;
  _Atomic(nccl_group *) nccl_group; /* the NCCL exchange, until comm_stop; the heartbeat polls it */
};

/* Sets the message for an MPI error code. */
dt_status job_mpi_failure(int code, const char *call);

#define MPI_TRY(call)                                                                                        \
  do {                                                                                                       \
    int code = (call);                                                                                       \
    if (code != MPI_SUCCESS) return job_mpi_failure(code, #call);                                            \
  } while (0)

/* Waits for requests without holding a core, as MPI's own waits would: it polls flat out only for a moment,
 * and for `busy_seconds` more. Gives up when `*cancelled`, which may be NULL, turns true. Any thread. */
dt_status job_wait(MPI_Request *requests, int count, double busy_seconds, const atomic_bool *cancelled);

/* comm_agree, even after an earlier failure. Collective. */
dt_status job_agree_anew(comm *ranks, dt_status status);

/* comm_gather among this node's ranks. Collective over the whole job. */
dt_status job_gather_node(comm *ranks, const void *mine, size_t bytes, void *all);

/* A copy of MPI_COMM_WORLD, so that one thread's messages never meet another's. Collective. */
dt_status job_copy_world(comm *ranks, MPI_Comm *copy);
