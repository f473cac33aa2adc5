#include "src/train/stop.h"

#include "base/clock.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Time left for the last checkpoint. A short job gives at most half of what it has. */
static const double JOB_END_MARGIN_SECONDS = 60;

static atomic_int caught;
static atomic_llong first_interrupt_ms;

/* One Ctrl-C can arrive twice, from the terminal and from a wrapper that passes it on. */
static void catch_signal(int number) {
  caught = number;
  if (number != SIGINT) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  long long now_ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
  if (first_interrupt_ms == 0) first_interrupt_ms = now_ms;
  if (now_ms - first_interrupt_ms > 1000) {
    signal(SIGINT, SIG_DFL);
    raise(SIGINT);
  }
}

void stop_catch_signals(void) {
  struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  sigaction(SIGINT, &action, NULL);
  /* Neither a closed log nor a limit on file sizes may kill the run: the write fails instead. */
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
}

bool stop_was_interrupted(void) { return first_interrupt_ms != 0; }

stop_clock stop_clock_start(double time_limit) {
  stop_clock clock = {.time_limit = time_limit > 0 ? clock_process_started() + time_limit : INFINITY,
                      .job_end = INFINITY};
  const char *text = getenv("SLURM_JOB_END_TIME");
  double end = text ? strtod(text, NULL) : 0;
  if (end > 0) {
    double left = end - (double)time(NULL);
    clock.job_end = clock_seconds() + left - fmin(JOB_END_MARGIN_SECONDS, left / 2);
  }
  return clock;
}

const char *stop_reason(const stop_clock *clock) {
  switch (atomic_load(&caught)) {
  case SIGUSR1: return "SIGUSR1";
  case SIGTERM: return "SIGTERM";
  case SIGINT: return "SIGINT";
  default: break;
  }
  double now = clock_seconds();
  if (now >= clock->time_limit) return "time_limit";
  return now >= clock->job_end ? "the end of the Slurm job's time" : NULL;
}
