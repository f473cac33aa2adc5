/* A failure that is kept for later, or for another thread: error_message() is neither lasting nor shared. */
#pragma once

#include "base/error.h"

#include <stdio.h>

/* Zeroed, it holds none. */
typedef struct {
  dt_status status;
  char message[DT_MESSAGE_BYTES];
} kept_failure;

/* Keeps `status`, and unless that is DT_OK this thread's message. */
static inline void failure_keep(kept_failure *kept, dt_status status) {
  kept->status = status;
  if (status != DT_OK) snprintf(kept->message, sizeof kept->message, "%s", error_message());
}

/* Returns the kept status, and unless that is DT_OK gives this thread its message. */
static inline dt_status failure_raise(const kept_failure *kept) {
  return kept->status == DT_OK ? DT_OK : DT_FAIL(kept->status, "%s", kept->message);
}
