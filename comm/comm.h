/* The ranks of a job: who they are, which device each has, how they sum, and how they fail together.
 *
 * One thread, the one that called comm_start, makes these calls unless they say "any thread". A collective
 * call is made by every rank in the same order. With one rank they all work, and MPI is never started.
 *
 * A rank that fails simply returns its failure up to comm_stop. Whichever collective call the other ranks
 * make next returns that status and message to them; if they make none, the heartbeat ends them. Either way
 * the message is printed once and every rank exits with the same code. */
#pragma once

#include "kernels/backend.h"

typedef struct comm comm;

/* ---- Starting and stopping ---- */

/* Joins the job that a launcher started, or is a job of one rank. Silences the log on every rank but 0, and
 * checks that all run the same build. Pass `*ranks` to comm_stop even after a failure. Collective. */
dt_status comm_start(comm **ranks);

/* Leaves the job and returns the status that every rank exits with. Any message has then been printed, once,
 * and error_message() is empty. Takes NULL. Collective. */
dt_status comm_stop(comm *ranks, dt_status status);

int comm_rank(const comm *ranks);
int comm_size(const comm *ranks);
int comm_node_size(const comm *ranks); /* the ranks on this node, which share its memory */
const char *comm_host(const comm *ranks);

/* Writes "Open MPI v4.1.4", for the library that is loaded. */
void comm_describe_library(char *text, size_t capacity);

/* "this MPI takes device pointers", or why not. Only in a job of several ranks. */
const char *comm_describe_cuda_support(void);

/* ---- Host values. All are collective. ---- */

/* Returns the status and message of the lowest rank whose status is not DT_OK, on every rank. Once that has
 * happened, every collective call returns it at once. */
dt_status comm_agree(comm *ranks, dt_status status);

/* Fails with DT_BAD_INPUT unless `text` is the same on every rank. The message names `what` ("settings",
 * "training data"), a rank that differs from rank 0, and the first line in which it does. */
dt_status comm_compare(comm *ranks, const char *what, const char *text);

/* Copies rank 0's bytes to all. */
dt_status comm_broadcast(comm *ranks, void *bytes, size_t count);

/* Gives the other ranks a copy of rank 0's string, to be freed even on failure. */
dt_status comm_broadcast_text(comm *ranks, char **text);

/* Sum in place. Every rank gets the same bits. */
dt_status comm_sum_doubles(comm *ranks, double *values, size_t count);
dt_status comm_sum_integers(comm *ranks, int64_t *values, size_t count);

/* Gives every rank each rank's `bytes`, in rank order: `all` holds comm_size() times as many. */
dt_status comm_gather(comm *ranks, const void *mine, size_t bytes, void *all);

/* Gives every rank each rank's string, as (*all)[rank]. One free(*all) releases everything. */
dt_status comm_gather_strings(comm *ranks, const char *mine, char ***all);

/* ---- Devices ---- */

typedef enum { DEVICE_AUTO, DEVICE_CUDA, DEVICE_CPU } device_choice;

/* Opens this rank's device, of the same kind on every rank. DEVICE_AUTO says why where it takes the CPU.
 * `threads` of 0 means this rank's fair share of the node's cores. Close it with
 * (*device)->ops->device_close. Collective; a command that has no ranks passes NULL for them. */
dt_status comm_open_device(comm *ranks, device_choice choice, int threads, backend_device **device);

/* ---- Sums of device values ---- */

typedef enum {
  TRANSPORT_AUTO,
  TRANSPORT_NCCL,
  TRANSPORT_MPI,        /* on GPUs, the next where the library says that it can, else the last */
  TRANSPORT_MPI_CUDA,   /* MPI is given device pointers */
  TRANSPORT_MPI_PINNED, /* values are copied through pinned host memory */
} transport_choice;

/* Makes what plan_spec.ranks takes: NULL for one rank. Once in a job. Collective. */
dt_status comm_open_exchange(comm *ranks, transport_choice choice, backend_device *device,
                             const communicator **exchange);

/* Call it after the plans that use the exchange are destroyed and before the device is closed. Waits for no
 * other rank. Does nothing where none is open. */
void comm_close_exchange(comm *ranks);

/* How the open exchange travels: "NCCL 2.28.9", "MPI", "CUDA-aware MPI", "MPI through pinned memory"; or
 * "none". */
const char *comm_exchange_name(const comm *ranks);

/* ---- The watchdog ----
 *
 * From comm_start to comm_stop, a heartbeat that is independent of the collectives tells every rank of every
 * other's progress. When one falls silent, or none makes progress, for the whole timeout, the stalled rank is
 * named and every process exits with DT_FAILED on the spot.
 *
 * Work need not be announced: a rank makes progress whenever this thread or a worker (base/worker.h) uses the
 * CPU, except in a wait for other ranks or for the GPU. So long work is safe, while a read or a write that
 * hangs is not. Wait by blocking, as a loop that polls would pass for work. */

/* Ten minutes until this is called. Every rank must be given the same. */
void comm_set_timeout(comm *ranks, double seconds);

/* Marks progress: this rank has finished `step` steps. Call it for every collected launch. Any thread. */
void comm_progress(comm *ranks, int64_t step);

/* CUDA waits by spinning, which must not pass for work where a sum over the ranks may never end. */
typedef enum {
  GPU_IDLE,    /* it holds no sums */
  GPU_QUEUED,  /* it may, and workers may spin behind them */
  GPU_AWAITED, /* this thread may spin on them too */
} gpu_state;

/* Does nothing for the CPU. */
void comm_note_gpu(comm *ranks, const backend_device *device, gpu_state state);

/* Names what this rank is doing, such as "validating", for the message should it stall there; NULL means
 * taking steps. A rank is "starting" until the first call. */
void comm_busy(comm *ranks, const char *activity);
