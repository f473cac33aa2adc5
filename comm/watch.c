#include "comm/watch.h"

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

struct watch {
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
  struct timespec watched_time;
  char failure[DT_MESSAGE_BYTES];
};

static beat *own_beat(watch *deadline) { return &deadline->views[deadline->rank].last; }

static void note_work(watch *deadline) {
  own_beat(deadline)->work++;
  deadline->stillness = 0;
}

static double beat_seconds(const watch *deadline) {
  return fmin(deadline->timeout / BEATS_IN_A_TIMEOUT, LONGEST_BEAT_SECONDS);
}

/* ---- The deadline's thread. It holds the lock except while it sleeps. ---- */

/* Skips all clean-up: MPI's and NCCL's would wait for the ranks that are gone. */
static _Noreturn void end_job(watch *deadline, dt_status status, const char *message) {
  /* Not through stdio, whose lock a stalled thread may hold, nor into a pipe that is no longer read. */
  struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
  if (message && poll(&log, 1, 1000) == 1) dprintf(STDERR_FILENO, "dtrain: %s\n", message);
  own_beat(deadline)->status = status;
  own_beat(deadline)->has_ended = true;
  pthread_mutex_unlock(&deadline->lock);
  if (deadline->size > 1) clock_sleep(FAREWELL_SECONDS);
  _exit((int)status);
}

/* Time is counted in ticks and not read off a clock, so a job that is suspended and resumed loses none. */
static void pass_time(watch *deadline, double seconds) {
  deadline->stillness += seconds;
  for (int rank = 0; rank < deadline->size; rank++)
    if (rank != deadline->rank) deadline->views[rank].silence += seconds;

  struct timespec used = deadline->watched_time;
  clock_gettime(deadline->watched_clock, &deadline->watched_time);
  bool has_run =
      used.tv_sec != deadline->watched_time.tv_sec || used.tv_nsec != deadline->watched_time.tv_nsec;
  const beat *mine = own_beat(deadline);
  if (has_run && *mine->activity && !mine->is_waiting && !deadline->has_concluded) note_work(deadline);
}

/* The lowest rank that is heard from speaks for all; if any have failed, the lowest of those. */
static int choose_speaker(const watch *deadline, double quiet) {
  int speaker = -1;
  for (int rank = 0; rank < deadline->size; rank++) {
    if (deadline->views[rank].silence > quiet) continue;
    if (deadline->views[rank].last.status != DT_OK) return rank;
    if (speaker < 0) speaker = rank;
  }
  return speaker;
}

static void judge(watch *deadline, double seconds) {
  dt_status status = own_beat(deadline)->status;
  if (deadline->has_concluded) {
    if (deadline->stillness > fmax(deadline->timeout, FAILURE_SECONDS)) end_job(deadline, status, NULL);
    return;
  }
  double limit = status == DT_OK ? deadline->timeout : fmin(deadline->timeout, FAILURE_SECONDS);
  bool is_due = deadline->stillness > limit;
  for (int rank = 0; rank < deadline->size; rank++) {
    const rank_view *view = &deadline->views[rank];
    if (view->last.has_ended) end_job(deadline, view->last.status, NULL);
    is_due |= view->silence > deadline->timeout;
  }
  deadline->overdue = is_due ? deadline->overdue + seconds : 0;
  if (!is_due) return;

  double quiet = fmin(deadline->timeout, FAILURE_SECONDS) * 0.75;
  if (choose_speaker(deadline, quiet) != deadline->rank && deadline->overdue < SPEAKER_SECONDS) return;
  char message[DT_MESSAGE_BYTES];
  blame_describe(deadline->views, deadline->size, deadline->rank, quiet, deadline->timeout,
                 status == DT_OK ? NULL : deadline->failure, message, sizeof message);
  end_job(deadline, status == DT_OK ? DT_FAILED : status, message);
}

static void *keep_watch(void *argument) {
  watch *deadline = argument;
  pthread_mutex_lock(&deadline->lock);
  while (!deadline->is_stopping) {
    double before = clock_seconds();
    struct timespec wake = clock_timespec(before + TICK_SECONDS);
    pthread_cond_timedwait(&deadline->stopping, &deadline->lock, &wake);
    double seconds = fmin(clock_seconds() - before, LONGEST_TICK_SECONDS);
    pass_time(deadline, seconds);
    judge(deadline, seconds);
  }
  pthread_mutex_unlock(&deadline->lock);
  return NULL;
}

/* ---- Starting and stopping ---- */

static void release(watch *deadline) {
  pthread_cond_destroy(&deadline->stopping);
  pthread_mutex_destroy(&deadline->lock);
  free(deadline->views);
  free(deadline);
}

static dt_status start_thread(watch *deadline, const char *host) {
  DT_TRY(DT_NEW(deadline->views, 1));
  deadline->size = 1;
  deadline->timeout = DEFAULT_TIMEOUT_SECONDS;
  snprintf(own_beat(deadline)->host, WATCH_HOST_BYTES, "%s", host);
  watch_busy(deadline, "starting");
  int code = pthread_getcpuclockid(pthread_self(), &deadline->watched_clock);
  if (code != 0) return DT_FAIL(DT_FAILED, "cannot read this thread's CPU time: %s.", strerror(code));
  return thread_start(&deadline->thread, keep_watch, deadline, "for the deadline");
}

dt_status watch_start(const char *host, watch **deadline) {
  watch *made = NULL;
  DT_TRY(DT_NEW(made, 1));
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&made->stopping, &monotonic);
  pthread_condattr_destroy(&monotonic);
  pthread_mutex_init(&made->lock, NULL);

  dt_status status = start_thread(made, host);
  if (status == DT_OK)
    *deadline = made;
  else
    release(made);
  return status;
}

dt_status watch_join(watch *deadline, int rank, int size) {
  rank_view *views = NULL;
  DT_TRY(DT_NEW(views, (size_t)size));
  pthread_mutex_lock(&deadline->lock);
  views[rank] = deadline->views[0];
  free(deadline->views);
  deadline->views = views;
  deadline->rank = rank;
  deadline->size = size;
  pthread_mutex_unlock(&deadline->lock);
  return DT_OK;
}

void watch_stop(watch *deadline) {
  if (!deadline) return;
  pthread_mutex_lock(&deadline->lock);
  deadline->is_stopping = true;
  pthread_cond_signal(&deadline->stopping);
  pthread_mutex_unlock(&deadline->lock);
  pthread_join(deadline->thread, NULL);
  release(deadline);
}

/* ---- Reports from the other threads ---- */

void watch_set_timeout(watch *deadline, double seconds) {
  pthread_mutex_lock(&deadline->lock);
  deadline->timeout = seconds;
  /* Until now beats may have come more rarely than the new timeout allows. */
  for (int rank = 0; rank < deadline->size; rank++) deadline->views[rank].silence = 0;
  note_work(deadline);
  pthread_mutex_unlock(&deadline->lock);
}

void watch_reach(watch *deadline, int64_t step) {
  pthread_mutex_lock(&deadline->lock);
  own_beat(deadline)->step = step;
  note_work(deadline);
  pthread_mutex_unlock(&deadline->lock);
}

void watch_work(watch *deadline) {
  pthread_mutex_lock(&deadline->lock);
  note_work(deadline);
  pthread_mutex_unlock(&deadline->lock);
}

void watch_busy(watch *deadline, const char *activity) {
  pthread_mutex_lock(&deadline->lock);
  snprintf(own_beat(deadline)->activity, WATCH_ACTIVITY_BYTES, "%s", activity ? activity : "");
  note_work(deadline);
  pthread_mutex_unlock(&deadline->lock);
}

void watch_waiting(watch *deadline, bool is_waiting) {
  pthread_mutex_lock(&deadline->lock);
  own_beat(deadline)->is_waiting = is_waiting;
  note_work(deadline);
  pthread_mutex_unlock(&deadline->lock);
}

/* Takes the lock to change how the job ends. If the deadline has already spoken, this waits for its exit. */
static void lock_outcome(watch *deadline) {
  pthread_mutex_lock(&deadline->lock);
  while (own_beat(deadline)->has_ended) pthread_cond_wait(&deadline->stopping, &deadline->lock);
}

void watch_fail(watch *deadline, dt_status status, const char *message) {
  lock_outcome(deadline);
  if (own_beat(deadline)->status == DT_OK && !deadline->has_concluded) {
    own_beat(deadline)->status = status;
    snprintf(deadline->failure, sizeof deadline->failure, "%s", message);
    note_work(deadline);
  }
  pthread_mutex_unlock(&deadline->lock);
}

void watch_withdraw_failure(watch *deadline) {
  lock_outcome(deadline);
  own_beat(deadline)->status = DT_OK;
  pthread_mutex_unlock(&deadline->lock);
}

void watch_conclude(watch *deadline, dt_status status) {
  lock_outcome(deadline);
  own_beat(deadline)->status = status;
  deadline->has_concluded = true;
  note_work(deadline);
  pthread_mutex_unlock(&deadline->lock);
}

double watch_speak(watch *deadline, beat *mine) {
  pthread_mutex_lock(&deadline->lock);
  *mine = *own_beat(deadline);
  double seconds = mine->has_ended ? 0 : beat_seconds(deadline);
  pthread_mutex_unlock(&deadline->lock);
  return seconds;
}

void watch_hear(watch *deadline, int rank, const beat *theirs) {
  pthread_mutex_lock(&deadline->lock);
  rank_view *view = &deadline->views[rank];
  if (theirs->work != view->last.work) deadline->stillness = 0;
  *view = (rank_view){.last = *theirs};
  pthread_mutex_unlock(&deadline->lock);
}
