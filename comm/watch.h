/* The deadline: a thread that ends the process when the job has stalled.
 *
 * It calls neither MPI nor CUDA, as either may be what hangs. It learns of the other ranks from the beats
 * that the heartbeat thread carries. Every function here may be called from any thread, except as noted. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum { WATCH_HOST_BYTES = 64, WATCH_ACTIVITY_BYTES = 48 };

/* What a rank says of itself. */
typedef struct {
  uint64_t work; /* grows with any progress */
  int64_t step;  /* steps finished */
  dt_status
      status; /* a failure of its own that the others have not agreed to; with has_ended, the exit code */
  bool is_waiting;                     /* for other ranks */
  bool has_ended;                      /* the reason has been printed, and every rank is to exit now */
  bool is_leaving;                     /* its last beat */
  char activity[WATCH_ACTIVITY_BYTES]; /* empty while it takes steps */
  char host[WATCH_HOST_BYTES];
} beat;

typedef struct watch watch;

/* Watches the calling thread, as the only rank. */
dt_status watch_start(const char *host, watch **deadline);
dt_status watch_join(watch *deadline, int rank, int size);
void watch_stop(watch *deadline); /* takes NULL */

void watch_set_timeout(watch *deadline, double seconds);

/* ---- This rank's progress ---- */

void watch_reach(watch *deadline, int64_t step);
void watch_work(watch *deadline);
void watch_busy(watch *deadline, const char *activity);

/* The watched thread begins or ends a wait for other ranks, in which using the CPU is not progress. */
void watch_waiting(watch *deadline, bool is_waiting);

/* ---- Endings ---- */

/* This rank has failed. Once the others stand still for a moment, the deadline prints `message` and ends the
 * job with `status`, unless the failure has been withdrawn because all have heard of it. */
void watch_fail(watch *deadline, dt_status status, const char *message);
void watch_withdraw_failure(watch *deadline);

/* The job's outcome is settled and printed. Should leaving hang, the deadline exits with `status`. */
void watch_conclude(watch *deadline, dt_status status);

/* ---- For the heartbeat ---- */

/* This rank's beat. Returns the seconds until the next is due. */
double watch_speak(watch *deadline, beat *mine);
void watch_hear(watch *deadline, int rank, const beat *theirs);
