/* When NCCL fails on one rank, its calls on the others may never return. So they are made on a thread that
 * can be left behind, while this one asks the other ranks, through MPI, how theirs fare. */
#include "comm/nccl_open.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

#include <stdlib.h>

static const double POLL_SECONDS = 0.01;
enum { POLLS_AFTER_FAILURE = 200 }; /* most faults strike every rank, and those calls return in this time */

/* One of NCCL's blocking calls. Never freed while its thread runs. */
typedef struct {
  const nccl_module *nccl;
  nccl_address address;
  int rank, size;
  backend_device *device;
  nccl_group *group; /* NULL: the call is to connect, which sets it; else to warm up */
  communicator exchange;
  kept_failure failure;
  atomic_bool has_returned;
} attempt;

static void *make_call(void *argument) {
  attempt *call = argument;
  failure_keep(&call->failure, call->group ? call->nccl->warm_up(call->group, call->device, &call->exchange)
                                           : call->nccl->connect(&call->address, call->rank, call->size,
                                                                 call->device, &call->group));
  call->has_returned = true;
  return NULL;
}

/* Gives every rank the message of the lowest whose `mine` is not empty, if any. Collective. */
static dt_status share_refusal(comm *ranks, const char *mine, kept_failure *refusal) {
  char **reasons = NULL;
  DT_TRY(comm_gather_strings(ranks, mine, &reasons));
  for (int rank = ranks->size - 1; rank >= 0; rank--)
    if (*reasons[rank]) failure_keep(refusal, DT_FAIL(DT_FAILED, "on rank %d, %s", rank, reasons[rank]));
  free((void *)reasons);
  return DT_OK;
}

/* Returns once every rank's call has, or soon after one has failed or run out of time. Collective. */
static dt_status await_calls(comm *ranks, const attempt *call, kept_failure *refusal) {
  enum { RUNNING, FAILED, LATE, STATES };
  double give_up_at = clock_seconds() + watchdog_timeout(ranks->watchdog);
  for (int polls_left = POLLS_AFTER_FAILURE;; clock_sleep(POLL_SECONDS)) {
    bool is_running = !call->has_returned, has_failed = !is_running && call->failure.status != DT_OK;
    int64_t counts[STATES] = {is_running, has_failed, is_running && clock_seconds() > give_up_at};
    DT_TRY(comm_sum_integers(ranks, counts, STATES));
    if (counts[RUNNING] && !counts[LATE] && (!counts[FAILED] || --polls_left > 0)) continue;

    const char *late = "NCCL did not connect the ranks within rank_timeout. NCCL_DEBUG=INFO shows more, and "
                       "comm=mpi does without it.";
    return share_refusal(ranks,
                         has_failed                      ? call->failure.message
                         : is_running && !counts[FAILED] ? late
                                                         : "",
                         refusal);
  }
}

/* Makes the next call on every rank. If it has not returned in the end, `*call` becomes NULL. Collective. */
static dt_status try_call(comm *ranks, attempt **call, kept_failure *refusal) {
  nccl_group *group = (*call)->group;
  pthread_t thread;
  (*call)->has_returned = false;
  DT_TRY(thread_start(&thread, make_call, *call, "to open NCCL"));
  dt_status status = await_calls(ranks, *call, refusal);

  bool has_returned = (*call)->has_returned;
  if (has_returned) group = (*call)->group;
  /* This also ends a warm-up's kernels, which would wait on the GPU for ever, and with them its call. */
  if (group && refusal->status != DT_OK) ranks->nccl->abort(group);
  if (has_returned || (group && refusal->status != DT_OK)) {
    pthread_join(thread, NULL);
  } else {
    pthread_detach(thread);
    *call = NULL;
  }
  return status;
}

dt_status nccl_open(comm *ranks, backend_device *device, kept_failure *refusal) {
  nccl_address address = {0};
  bool listens = ranks->rank != 0 || ranks->nccl->listen(&address) == DT_OK;
  DT_TRY(share_refusal(ranks, listens ? "" : error_message(), refusal));
  if (refusal->status != DT_OK) return DT_OK;
  DT_TRY(comm_broadcast(ranks, &address, sizeof address));

  attempt *call = NULL;
  DT_TRY(DT_NEW(call, 1));
  *call = (attempt){
      .nccl = ranks->nccl, .address = address, .rank = ranks->rank, .size = ranks->size, .device = device};
  dt_status status = try_call(ranks, &call, refusal); /* connects */
  if (call && status == DT_OK && refusal->status == DT_OK)
    status = try_call(ranks, &call, refusal); /* warms up */
  if (call && status == DT_OK && refusal->status == DT_OK) {
    ranks->nccl_group = call->group;
    ranks->exchange = call->exchange;
    ranks->nccl->describe(ranks->exchange_name, sizeof ranks->exchange_name);
  }
  free(call);
  return status;
}
