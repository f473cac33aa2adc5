#include "comm/watchdog.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "comm/blame.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double DEFAULT_TIMEOUT_SECONDS = 600;
static const double TICK_SECONDS = 0.05;
static const double LONGEST_TICK_SECONDS = 0.5; /* a longer one means that this process was suspended */
static const double LONGEST_BEAT_SECONDS = 1;
static const double BEATS_IN_A_TIMEOUT = 8;
static const double FAILURE_SECONDS = 5;    /* the timeout, once a rank has failed or the job has concluded */
static const double SPEAKER_SECONDS = 2;    /* how long a lower rank is given to print the verdict */
static const double FAREWELL_SECONDS = 0.2; /* for the last beat to get out */

struct watchdog {
  pthread_t thread;
  clockid_t watched_clock; /* the watched thread's CPU time */
  pthread_mutex_t lock;    /* guards all that follows */
  pthread_cond_t stopping;
  bool is_stopping, has_concluded;

  int rank, size;
  rank_view *views; /* [size], this rank's own among them */
  double timeout;
  double stillness; /* seconds since any rank made progress */
  double overdue;   /* seconds since a verdict fell due */
  gpu_state gpu;
  uint64_t watched_time, workers_time; /* CPU nanoseconds, at the last tick */
  char failure[DT_MESSAGE_BYTES];
};

static beat *own_beat(watchdog *self) { return &self->views[self->rank].last; }

static void note_work(watchdog *self) {
  own_beat(self)->work++;
  self->stillness = 0;
}

static double beat_seconds(const watchdog *self) {
  return fmin(self->timeout / BEATS_IN_A_TIMEOUT, LONGEST_BEAT_SECONDS);
}

/* ---- The watchdog's thread. It holds the lock except while it sleeps. ---- */

/* Skips all clean-up: MPI's and NCCL's would wait for the ranks that are gone. */
static _Noreturn void end_job(watchdog *self, dt_status status, const char *message) {
  /* Not through stdio, whose lock a stalled thread may hold, nor into a pipe that is no longer read. */
  struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
  if (message && poll(&log, 1, 1000) == 1) dprintf(STDERR_FILENO, "dtrain: %s\n", message);
  own_beat(self)->status = status;
  own_beat(self)->has_ended = true;
  pthread_mutex_unlock(&self->lock);
  if (self->size > 1) clock_sleep(FAREWELL_SECONDS);
  _exit((int)status);
}

/* Whether this rank has used the CPU since the last tick, other than to wait. */
static bool has_worked(watchdog *self) {
  uint64_t watched = clock_nanoseconds(self->watched_clock), workers = worker_nanoseconds();
  bool watched_works = watched != self->watched_time && self->gpu != GPU_AWAITED;
  bool workers_work = workers != self->workers_time && self->gpu == GPU_IDLE;
  self->watched_time = watched;
  self->workers_time = workers;
  return (watched_works || workers_work) && !own_beat(self)->is_waiting && !self->has_concluded;
}

/* Time is counted in ticks and not read off a clock, so a job that is suspended and resumed loses none. */
static void pass_time(watchdog *self, double seconds) {
  self->stillness += seconds;
  for (int rank = 0; rank < self->size; rank++)
    if (rank != self->rank) self->views[rank].silence += seconds;
  if (has_worked(self)) note_work(self);
}

/* The lowest rank that is heard from speaks for all; if any have failed, the lowest of those. */
static int choose_speaker(const watchdog *self, double quiet) {
  int speaker = -1;
  for (int rank = 0; rank < self->size; rank++) {
    if (self->views[rank].silence > quiet) continue;
    if (self->views[rank].last.status != DT_OK) return rank;
    if (speaker < 0) speaker = rank;
  }
  return speaker;
}

static void judge(watchdog *self, double seconds) {
  dt_status status = own_beat(self)->status;
  if (self->has_concluded) {
    if (self->stillness > fmax(self->timeout, FAILURE_SECONDS)) end_job(self, status, NULL);
    return;
  }
  double limit = status == DT_OK ? self->timeout : fmin(self->timeout, FAILURE_SECONDS);
  bool is_due = self->stillness > limit;
  for (int rank = 0; rank < self->size; rank++) {
    const rank_view *view = &self->views[rank];
    if (view->last.has_ended) end_job(self, view->last.status, NULL);
    is_due |= view->silence > self->timeout;
  }
  self->overdue = is_due ? self->overdue + seconds : 0;
  if (!is_due) return;

  double quiet = fmin(self->timeout, FAILURE_SECONDS) * 0.75;
  if (choose_speaker(self, quiet) != self->rank && self->overdue < SPEAKER_SECONDS) return;
  char message[DT_MESSAGE_BYTES];
  blame_describe(self->views, self->size, self->rank, quiet, self->timeout,
                 status == DT_OK ? NULL : self->failure, message, sizeof message);
  end_job(self, status == DT_OK ? DT_FAILED : status, message);
}

static void *run_watchdog(void *argument) {
  watchdog *self = argument;
  worker_resign();
  pthread_mutex_lock(&self->lock);
  while (!self->is_stopping) {
    double before = clock_seconds();
    struct timespec wake = clock_timespec(before + TICK_SECONDS);
    pthread_cond_timedwait(&self->stopping, &self->lock, &wake);
    double seconds = fmin(clock_seconds() - before, LONGEST_TICK_SECONDS);
    pass_time(self, seconds);
    judge(self, seconds);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

/* ---- Starting and stopping ---- */

static void release(watchdog *self) {
  pthread_cond_destroy(&self->stopping);
  pthread_mutex_destroy(&self->lock);
  free(self->views);
  free(self);
}

static dt_status start_thread(watchdog *self, const char *host) {
  DT_TRY(DT_NEW(self->views, 1));
  self->size = 1;
  self->timeout = DEFAULT_TIMEOUT_SECONDS;
  snprintf(own_beat(self)->host, BEAT_HOST_BYTES, "%s", host);
  watchdog_busy(self, "starting");
  int code = pthread_getcpuclockid(pthread_self(), &self->watched_clock);
  if (code != 0) return DT_FAIL(DT_FAILED, "cannot read this thread's CPU time: %s.", strerror(code));
  return thread_start(&self->thread, run_watchdog, self, "for the watchdog");
}

dt_status watchdog_start(const char *host, watchdog **self) {
  watchdog *made = NULL;
  DT_TRY(DT_NEW(made, 1));
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&made->stopping, &monotonic);
  pthread_condattr_destroy(&monotonic);
  pthread_mutex_init(&made->lock, NULL);

  dt_status status = start_thread(made, host);
  if (status == DT_OK)
    *self = made;
  else
    release(made);
  return status;
}

dt_status watchdog_join(watchdog *self, int rank, int size) {
  rank_view *views = NULL;
  DT_TRY(DT_NEW(views, (size_t)size));
  pthread_mutex_lock(&self->lock);
  views[rank] = self->views[0];
  free(self->views);
  self->views = views;
  self->rank = rank;
  self->size = size;
  pthread_mutex_unlock(&self->lock);
  return DT_OK;
}

void watchdog_stop(watchdog *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->is_stopping = true;
  pthread_cond_signal(&self->stopping);
  pthread_mutex_unlock(&self->lock);
  pthread_join(self->thread, NULL);
  release(self);
}

/* ---- Reports from the other threads ---- */

void watchdog_set_timeout(watchdog *self, double seconds) {
  pthread_mutex_lock(&self->lock);
  self->timeout = seconds;
  /* Until now beats may have come more rarely than the new timeout allows. */
  for (int rank = 0; rank < self->size; rank++) self->views[rank].silence = 0;
  note_work(self);
  pthread_mutex_unlock(&self->lock);
}

double watchdog_timeout(watchdog *self) {
  pthread_mutex_lock(&self->lock);
  double seconds = self->timeout;
  pthread_mutex_unlock(&self->lock);
  return seconds;
}

void watchdog_reach(watchdog *self, int64_t step) {
  pthread_mutex_lock(&self->lock);
  own_beat(self)->step = step;
  note_work(self);
  pthread_mutex_unlock(&self->lock);
}

void watchdog_work(watchdog *self) {
  pthread_mutex_lock(&self->lock);
  note_work(self);
  pthread_mutex_unlock(&self->lock);
}

void watchdog_busy(watchdog *self, const char *activity) {
  pthread_mutex_lock(&self->lock);
  snprintf(own_beat(self)->activity, BEAT_ACTIVITY_BYTES, "%s", activity ? activity : "");
  note_work(self);
  pthread_mutex_unlock(&self->lock);
}

void watchdog_waiting(watchdog *self, bool is_waiting) {
  pthread_mutex_lock(&self->lock);
  own_beat(self)->is_waiting = is_waiting;
  note_work(self);
  pthread_mutex_unlock(&self->lock);
}

void watchdog_gpu(watchdog *self, gpu_state state) {
  pthread_mutex_lock(&self->lock);
  self->gpu = state;
  pthread_mutex_unlock(&self->lock);
}

/* Takes the lock to change how the job ends. If the watchdog has already spoken, this waits for its exit. */
static void lock_outcome(watchdog *self) {
  pthread_mutex_lock(&self->lock);
  while (own_beat(self)->has_ended) pthread_cond_wait(&self->stopping, &self->lock);
}

void watchdog_fail(watchdog *self, dt_status status, const char *message) {
  lock_outcome(self);
  if (own_beat(self)->status == DT_OK && !self->has_concluded) {
    own_beat(self)->status = status;
    snprintf(self->failure, sizeof self->failure, "%s", message);
    note_work(self);
  }
  pthread_mutex_unlock(&self->lock);
}

void watchdog_withdraw_failure(watchdog *self) {
  lock_outcome(self);
  own_beat(self)->status = DT_OK;
  pthread_mutex_unlock(&self->lock);
}

void watchdog_conclude(watchdog *self, dt_status status) {
  lock_outcome(self);
  own_beat(self)->status = status;
  self->has_concluded = true;
  note_work(self);
  pthread_mutex_unlock(&self->lock);
}

double watchdog_speak(watchdog *self, beat *mine) {
  pthread_mutex_lock(&self->lock);
  *mine = *own_beat(self);
  double seconds = mine->has_ended ? 0 : beat_seconds(self);
  pthread_mutex_unlock(&self->lock);
  return seconds;
}

void watchdog_hear(watchdog *self, int rank, const beat *theirs) {
  pthread_mutex_lock(&self->lock);
  rank_view *view = &self->views[rank];
  if (theirs->work != view->last.work) self->stillness = 0;
  *view = (rank_view){.last = *theirs};
  pthread_mutex_unlock(&self->lock);
}
