/* Collectives on host values. Each begins with an agreement, which is how a failed rank reaches
 * the others. */
#include "base/memory.h"
#include "comm/job.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static dt_status wait_for_ranks(comm *ranks, MPI_Request *request) {
  watchdog_waiting(ranks->watchdog, true);
  dt_status status = job_wait(request, 1, 0, NULL);
  watchdog_waiting(ranks->watchdog, false);
  return status;
}

static dt_status broadcast(comm *ranks, void *bytes, size_t count, int root) {
  for (size_t done = 0; done < count; done += INT_MAX) {
    int piece = count - done < INT_MAX ? (int)(count - done) : INT_MAX;
    MPI_Request request;
    MPI_TRY(MPI_Ibcast((char *)bytes + done, piece, MPI_BYTE, root, MPI_COMM_WORLD, &request));
    DT_TRY(wait_for_ranks(ranks, &request));
  }
  return DT_OK;
}

static dt_status gather(comm *ranks, MPI_Comm group, const void *mine, size_t bytes, void *all) {
  if (ranks->size == 1) {
    memmove(all, mine, bytes);
    return DT_OK;
  }
  if (bytes > INT_MAX) return DT_FAIL(DT_FAILED, "%zu bytes are too many to gather from each rank", bytes);
  MPI_Request request;
  MPI_TRY(MPI_Iallgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, group, &request));
  return wait_for_ranks(ranks, &request);
}

/* ---- Agreement ---- */

/* The lowest rank that failed, else the lowest that stopped, else -1. */
static int choose_speaker(const dt_status *statuses, int size) {
  int stopped = -1;
  for (int rank = 0; rank < size; rank++) {
    if (statuses[rank] != DT_OK && statuses[rank] != DT_STOPPED) return rank;
    if (statuses[rank] == DT_STOPPED && stopped < 0) stopped = rank;
  }
  return stopped;
}

static dt_status adopt_failure(comm *ranks, const dt_status *statuses) {
  int speaker = choose_speaker(statuses, ranks->size);
  if (speaker < 0) return DT_OK;
  watchdog_withdraw_failure(ranks->watchdog);

  /* A fault that only some ranks have is a matter of their node, so the message says which. */
  bool is_shared = true;
  for (int rank = 0; rank < ranks->size; rank++) is_shared &= statuses[rank] == statuses[speaker];
  if (!is_shared && speaker != 0) error_set("rank %d on %s: %s", ranks->rank, ranks->host, error_message());
  kept_failure spoken = {0};
  failure_keep(&spoken, statuses[speaker]);
  DT_TRY(broadcast(ranks, &spoken, sizeof spoken, speaker));
  ranks->agreed = spoken;
  return failure_raise(&spoken);
}

dt_status job_agree_anew(comm *ranks, dt_status status) {
  if (ranks->size == 1) return status;
  /* The others may be stuck in a sum that this rank will never join. If so, the watchdog speaks for it. */
  if (status != DT_OK && status != DT_STOPPED && ranks->agreed.status == DT_OK)
    watchdog_fail(ranks->watchdog, status, error_message());
  dt_status *statuses = NULL;
  DT_TRY(DT_NEW(statuses, (size_t)ranks->size));
  status = gather(ranks, MPI_COMM_WORLD, &status, sizeof status, statuses);
  if (status == DT_OK) status = adopt_failure(ranks, statuses);
  free(statuses);
  return status;
}

dt_status comm_agree(comm *ranks, dt_status status) {
  DT_TRY(failure_raise(&ranks->agreed));
  return job_agree_anew(ranks, status);
}

/* ---- Values ---- */

dt_status comm_broadcast(comm *ranks, void *bytes, size_t count) {
  DT_TRY(comm_agree(ranks, DT_OK));
  return ranks->size > 1 ? broadcast(ranks, bytes, count, 0) : DT_OK;
}

/* Through rank 0, because MPI does not promise that an allreduce rounds alike on every rank. */
static dt_status sum_words(comm *ranks, void *values, size_t count, MPI_Datatype type) {
  DT_TRY(comm_agree(ranks, DT_OK));
  if (ranks->size == 1) return DT_OK;
  if (count > INT_MAX) return DT_FAIL(DT_FAILED, "%zu values are too many to sum over the ranks", count);
  MPI_Request request;
  const void *mine = ranks->rank == 0 ? MPI_IN_PLACE : values;
  MPI_TRY(MPI_Ireduce(mine, ranks->rank == 0 ? values : NULL, (int)count, type, MPI_SUM, 0, MPI_COMM_WORLD,
                      &request));
  DT_TRY(wait_for_ranks(ranks, &request));
  return broadcast(ranks, values, count * sizeof(int64_t), 0);
}

dt_status comm_sum_doubles(comm *ranks, double *values, size_t count) {
  return sum_words(ranks, values, count, MPI_DOUBLE);
}

dt_status comm_sum_integers(comm *ranks, int64_t *values, size_t count) {
  return sum_words(ranks, values, count, MPI_INT64_T);
}

dt_status comm_gather(comm *ranks, const void *mine, size_t bytes, void *all) {
  DT_TRY(comm_agree(ranks, DT_OK));
  return gather(ranks, MPI_COMM_WORLD, mine, bytes, all);
}

dt_status job_gather_node(comm *ranks, const void *mine, size_t bytes, void *all) {
  DT_TRY(comm_agree(ranks, DT_OK));
  return gather(ranks, ranks->node, mine, bytes, all);
}

dt_status job_copy_world(comm *ranks, MPI_Comm *copy) {
  DT_TRY(comm_agree(ranks, DT_OK));
  MPI_Request request;
  MPI_TRY(MPI_Comm_idup(MPI_COMM_WORLD, copy, &request));
  return wait_for_ranks(ranks, &request);
}

/* ---- Text ---- */

dt_status comm_broadcast_text(comm *ranks, char **text) {
  size_t bytes = ranks->rank == 0 ? strlen(*text) + 1 : 0;
  DT_TRY(comm_broadcast(ranks, &bytes, sizeof bytes));
  if (ranks->rank != 0) DT_TRY(DT_NEW(*text, bytes));
  return comm_broadcast(ranks, *text, bytes);
}

dt_status comm_gather_strings(comm *ranks, const char *mine, char ***all) {
  size_t size = (size_t)ranks->size, bytes = strlen(mine) + 1, pitch = bytes;
  size_t *lengths = NULL;
  char *padded = NULL, **strings = NULL;
  dt_status status = DT_OK;

  DT_TRY_GOTO(DT_NEW(lengths, size));
  DT_TRY_GOTO(comm_gather(ranks, &bytes, sizeof bytes, lengths));
  for (size_t rank = 0; rank < size; rank++)
    if (lengths[rank] > pitch) pitch = lengths[rank];
  DT_TRY_GOTO(DT_NEW(padded, pitch));
  memcpy(padded, mine, bytes);

  /* One allocation: the pointers, and then the text that they point at. */
  DT_TRY_GOTO(DT_NEW(strings, size + size * pitch / sizeof *strings + 1));
  for (size_t rank = 0; rank < size; rank++) strings[rank] = (char *)(strings + size) + rank * pitch;
  DT_TRY_GOTO(comm_gather(ranks, padded, pitch, strings + size));
  *all = strings;
  strings = NULL;
done:
  free((void *)strings);
  free(padded);
  free(lengths);
  return status;
}

static dt_status describe_difference(const char *what, const char *first, const char *mine) {
  size_t line = 0;
  for (size_t i = 0; first[i] == mine[i]; i++)
    if (first[i] == '\n') line = i + 1;
  first += line;
  mine += line;
  return DT_FAIL(DT_BAD_INPUT,
                 "the ranks differ in their %s: this one has \"%.*s\" where rank 0 has \"%.*s\". Give every "
                 "node the same.",
                 what, (int)strcspn(mine, "\n"), mine, (int)strcspn(first, "\n"), first);
}

dt_status comm_compare(comm *ranks, const char *what, const char *text) {
  char *first = ranks->rank == 0 ? (char *)text : NULL; /* rank 0's is only read */
  dt_status status = comm_broadcast_text(ranks, &first);
  /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it takes the rank to change in a broadcast */
  if (status == DT_OK && strcmp(first, text) != 0) status = describe_difference(what, first, text);
  if (first != text) free(first);
  return comm_agree(ranks, status);
}
