/* Long-lived threads. parallel.h is for a batch of jobs. */
#pragma once

#include "base/error.h"
#include "base/worker.h"

#include <pthread.h>
#include <string.h>

/* `purpose` ends the message of a failure: "to write files". */
static inline dt_status thread_start(pthread_t *thread, void *run(void *), void *argument,
                                     const char *purpose) {
  int code = worker_create(thread, run, argument);
  return code == 0 ? DT_OK : DT_FAIL(DT_FAILED, "cannot start a thread %s: %s.", purpose, strerror(code));
}
