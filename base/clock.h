#pragma once

#include <stdint.h>
#include <time.h>

/* Seconds on a clock that never jumps. Only differences mean anything. */
static inline double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The reading of any clock, such as a thread's CPU time. */
static inline uint64_t clock_nanoseconds(clockid_t clock) {
  struct timespec now = {0, 0};
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline struct timespec clock_timespec(double seconds) {
  struct timespec time = {(time_t)seconds, 0};
  time.tv_nsec = (long)(1e9 * (seconds - (double)time.tv_sec));
  return time;
}

/* A signal may end it early. */
static inline void clock_sleep(double seconds) {
  struct timespec time = clock_timespec(seconds);
  nanosleep(&time, NULL);
}

/* When the program was loaded, on that clock. */
double clock_process_started(void);
