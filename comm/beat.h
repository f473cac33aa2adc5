/* A heartbeat's message. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum { BEAT_HOST_BYTES = 64, BEAT_ACTIVITY_BYTES = 48 };

/* What a rank says of itself. */
typedef struct {
  uint64_t work; /* grows with any progress */
  int64_t step;  /* steps finished */
  dt_status
      status; /* a failure of its own that the others have not agreed to; with has_ended, the exit code */
  bool is_waiting;                    /* for other ranks */
  bool has_ended;                     /* the reason has been printed, and every rank is to exit now */
  bool is_leaving;                    /* its last beat */
  char activity[BEAT_ACTIVITY_BYTES]; /* for messages; empty while it takes steps */
  char host[BEAT_HOST_BYTES];
} beat;
