/* Which rank a stalled job is waiting for, and how to say so. */
#pragma once

#include "comm/beat.h"

#include <stddef.h>

/* What one rank knows of another. */
typedef struct {
  beat last;
  double silence; /* seconds since that beat */
} rank_view;

/* Writes the verdict that rank `self` gives. A rank counts as silent after `quiet` seconds. `failure` is the
 * message of a failure of its own, or NULL. */
void blame_describe(const rank_view *views, int size, int self, double quiet, double timeout,
                    const char *failure, char *message, size_t capacity);
