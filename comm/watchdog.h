/* The watchdog: a thread that ends the process when the job has stalled.
 *
 * It calls neither MPI nor CUDA, as either may be what hangs. It learns of the other ranks from the beats
 * that the heartbeat thread carries. Every function here may be called from any thread, except as noted. */
#pragma once

#include "comm/beat.h"
#include "comm/comm.h"

typedef struct watchdog watchdog;

/* Watches the calling thread, as the only rank. */
dt_status watchdog_start(const char *host, watchdog **self);
dt_status watchdog_join(watchdog *self, int rank, int size);
void watchdog_stop(watchdog *self); /* takes NULL */

void watchdog_set_timeout(watchdog *self, double seconds);
double watchdog_timeout(watchdog *self);

/* ---- This rank's progress ---- */

void watchdog_reach(watchdog *self, int64_t step);
void watchdog_work(watchdog *self);
void watchdog_busy(watchdog *self, const char *activity);

/* The watched thread begins or ends a wait for other ranks, in which using the CPU is not progress. */
void watchdog_waiting(watchdog *self, bool is_waiting);

void watchdog_gpu(watchdog *self, gpu_state state);

/* ---- Endings ---- */

/* This rank has failed. Once the others stand still for a moment, the watchdog prints `message` and ends the
 * job with `status`, unless the failure has been withdrawn because all have heard of it. */
void watchdog_fail(watchdog *self, dt_status status, const char *message);
void watchdog_withdraw_failure(watchdog *self);

/* The job's outcome is settled and printed. Should leaving hang, the watchdog exits with `status`. */
void watchdog_conclude(watchdog *self, dt_status status);

/* ---- For the heartbeat ---- */

/* This rank's beat. Returns the seconds until the next is due. */
double watchdog_speak(watchdog *self, beat *mine);
void watchdog_hear(watchdog *self, int rank, const beat *theirs);
