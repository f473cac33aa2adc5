#include "comm/heartbeat.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

static const double POLL_SECONDS = 0.02, LEAVING_POLL_SECONDS = 0.001;

typedef struct {
  beat outgoing;
  MPI_Request sending;
  bool was_told_goodbye, has_left;
} peer;

struct heartbeat {
  comm *ranks;
  MPI_Comm group;
  peer *peers; /* [size]; this rank's own place is unused */
  pthread_t thread;
  atomic_bool is_leaving;
};

/* MPI's errors are ignored here: a beat that is lost is silence, which is the watchdog's business. */

static bool is_sent(peer *other) {
  int done = 0;
  MPI_Test(&other->sending, &done, MPI_STATUS_IGNORE);
  return done;
}

/* Skips a peer that has not taken the last beat, so that a frozen one holds up nothing. */
static void send_beat(heartbeat *pulse, const beat *mine) {
  for (int rank = 0; rank < pulse->ranks->size; rank++) {
    peer *other = &pulse->peers[rank];
    if (rank == pulse->ranks->rank || other->was_told_goodbye || !is_sent(other)) continue;
    other->outgoing = *mine;
    other->was_told_goodbye = mine->is_leaving;
    MPI_Isend(&other->outgoing, sizeof *mine, MPI_BYTE, rank, 0, pulse->group, &other->sending);
  }
}

static void receive_beats(heartbeat *pulse) {
  /* A probe that finds nothing is what makes MPI read the network, so only the second miss is final. */
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Status envelope;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, pulse->group, &found, &envelope);
    misses = found ? 0 : misses + 1;
    beat theirs;
    if (!found || MPI_Recv(&theirs, sizeof theirs, MPI_BYTE, envelope.MPI_SOURCE, 0, pulse->group,
                           MPI_STATUS_IGNORE) != MPI_SUCCESS)
      continue;
    pulse->peers[envelope.MPI_SOURCE].has_left = theirs.is_leaving;
    watchdog_hear(pulse->ranks->watchdog, envelope.MPI_SOURCE, &theirs);
  }
}

static bool all_have_left(heartbeat *pulse) {
  for (int rank = 0; rank < pulse->ranks->size; rank++) {
    peer *other = &pulse->peers[rank];
    if (rank != pulse->ranks->rank && !(other->has_left && other->was_told_goodbye && is_sent(other)))
      return false;
  }
  return true;
}

/* NCCL's kernels wait for ever on a broken connection, and it tells only those who ask. */
static void poll_nccl(comm *ranks) {
  nccl_group *group = ranks->nccl_group;
  if (group && ranks->nccl->poll(group) != DT_OK) watchdog_fail(ranks->watchdog, DT_FAILED, error_message());
}

static void *keep_beating(void *argument) {
  heartbeat *pulse = argument;
  worker_resign();
  double last_sent = -INFINITY;
  while (!all_have_left(pulse)) {
    beat mine;
    double interval = watchdog_speak(pulse->ranks->watchdog, &mine);
    mine.is_leaving = pulse->is_leaving;
    if (mine.is_leaving || clock_seconds() - last_sent >= interval) {
      send_beat(pulse, &mine);
      last_sent = clock_seconds();
    }
    receive_beats(pulse);
    poll_nccl(pulse->ranks);
    clock_sleep(mine.is_leaving ? LEAVING_POLL_SECONDS : POLL_SECONDS);
  }
  return NULL;
}

static dt_status start_thread(heartbeat *pulse) {
  DT_TRY(DT_NEW(pulse->peers, (size_t)pulse->ranks->size));
  for (int rank = 0; rank < pulse->ranks->size; rank++) pulse->peers[rank].sending = MPI_REQUEST_NULL;
  DT_TRY(job_copy_world(pulse->ranks, &pulse->group));
  return thread_start(&pulse->thread, keep_beating, pulse, "for the heartbeat");
}

dt_status heartbeat_start(comm *ranks) {
  heartbeat *pulse = NULL;
  DT_TRY(DT_NEW(pulse, 1));
  pulse->ranks = ranks;
  dt_status status = start_thread(pulse);
  if (status == DT_OK) {
    ranks->heartbeat = pulse;
  } else {
    free(pulse->peers);
    free(pulse);
  }
  return status;
}

void heartbeat_stop(heartbeat *pulse) {
  if (!pulse) return;
  pulse->is_leaving = true;
  pthread_join(pulse->thread, NULL);
  MPI_Comm_free(&pulse->group);
  free(pulse->peers);
  free(pulse);
}
