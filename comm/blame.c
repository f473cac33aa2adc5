#include "comm/blame.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_NAMED = 4 };

/* Ranks picked out for a message: "rank 2 on node7, rank 3 on node7 and 6 more". */
typedef struct {
  int count, first;
  int length;
  char names[(MOST_NAMED + 1) * (BEAT_HOST_BYTES + 24)];
} suspects;

static void add_suspect(suspects *found, const rank_view *views, int rank) {
  char *end = found->names + found->length;
  size_t capacity = sizeof found->names - (size_t)found->length;
  const char *host = views[rank].last.host; /* empty if it was never heard from */
  if (found->count++ == 0) found->first = rank;
  if (found->count > MOST_NAMED)
    snprintf(end, capacity, " and %d more", found->count - MOST_NAMED);
  else
    found->length += snprintf(end, capacity, "%srank %d%s%s", found->count > 1 ? ", " : "", rank,
                              *host ? " on " : "", host);
}

/* A rank that waits for others is not the cause. Under NCCL the waiting is the GPU's and does not show, but
 * the others then have finished more steps than the cause has, or are not busy where it is. */
static bool is_behind(const beat *a, const beat *b) {
  if (a->is_waiting != b->is_waiting) return b->is_waiting;
  if (!*a->activity != !*b->activity) return *a->activity;
  return a->step < b->step;
}

static suspects find_laggards(const rank_view *views, int size) {
  const beat *hindmost = &views[0].last;
  for (int rank = 1; rank < size; rank++)
    if (is_behind(&views[rank].last, hindmost)) hindmost = &views[rank].last;
  suspects found = {0};
  for (int rank = 0; rank < size; rank++)
    if (!is_behind(hindmost, &views[rank].last)) add_suspect(&found, views, rank);
  return found;
}

static void describe_stall(const rank_view *views, int size, double timeout, char *message, size_t capacity) {
  suspects laggards = find_laggards(views, size);
  const beat *last = &views[laggards.first].last;
  bool is_everyone = laggards.count == size && size > 1;
  char when[BEAT_ACTIVITY_BYTES + 32];
  if (*last->activity)
    snprintf(when, sizeof when, "while %s", last->activity);
  else
    snprintf(when, sizeof when, "after step %" PRId64, last->step);
  snprintf(message, capacity,
           "%s stalled %s, with no progress for %g s. Check %s, and run the same command, without "
           "overwrite=true, to resume; if "
           "the job was only slow, raise rank_timeout.",
           is_everyone ? "every rank" : laggards.names, when, timeout,
           is_everyone ? "the network and the GPUs" : "the node's GPU and file systems");
}

void blame_describe(const rank_view *views, int size, int self, double quiet, double timeout,
                    const char *failure, char *message, size_t capacity) {
  suspects silent = {0};
  for (int rank = 0; rank < size; rank++)
    if (views[rank].silence > quiet) add_suspect(&silent, views, rank);

  const char *host = views[self].last.host;
  if (silent.count && failure)
    snprintf(message, capacity, "%s stopped answering, and then rank %d on %s failed: %s", silent.names, self,
             host, failure);
  else if (failure)
    snprintf(message, capacity, "rank %d on %s: %s", self, host, failure);
  else if (silent.count)
    snprintf(message, capacity,
             "%s stopped answering after step %" PRId64
             " (rank_timeout is %g s): dead, frozen or cut off from "
             "rank %d. Check the node and its network, and run the same command, without overwrite=true, to "
             "resume.",
             silent.names, views[silent.first].last.step, timeout, self);
  else
    describe_stall(views, size, timeout, message, capacity);
}
