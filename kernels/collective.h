/* The collectives that a plan runs on device memory. comm/ provides them, over NCCL or MPI. */
#pragma once

#include "base/error.h"
#include "base/type.h"

#include <stdbool.h>
#include <stdint.h>

/* A queue of device work: a cudaStream_t on CUDA. The CPU works as it is called, and its streams are NULL. */
typedef struct backend_stream backend_stream;

/* All work in place, and give every rank the same bits. For the last two the values are an equal share for
 * each rank, in rank order. */
typedef enum {
  COLLECTIVE_ALLREDUCE,      /* every rank gets the sum */
  COLLECTIVE_REDUCE_SCATTER, /* a rank gets the sum of its own share, and the rest stays as it was */
  COLLECTIVE_ALLGATHER,      /* a rank gives its own share, and gets the others' */
} collective_kind;

typedef struct {
  collective_kind kind;
  void *values;
  size_t count; /* of all the shares together */
  dt_type type; /* DT_F32 or DT_BF16 */
} collective;

typedef uint64_t collective_ticket;

/* Every rank starts the same collectives in the same order, and they end in that order. */
typedef struct {
  void *context;
  /* Starts it after the work queued on `stream`, and returns. */
  dt_status (*start)(void *context, const collective *call, backend_stream *stream,
                     collective_ticket *ticket);
  /* Blocks until the ticket's collective has ended, unless `capturable`. */
  dt_status (*wait)(void *context, collective_ticket ticket);
  bool capturable; /* `start` only enqueues on the stream and `wait` does nothing, so a CUDA graph can hold
                      them */
  int rank, size;
} communicator;

/* Starts a collective and waits for it. Work queued on `stream` from then on sees the result. */
static inline dt_status collective_run(const communicator *ranks, const collective *call,
                                       backend_stream *stream) {
  collective_ticket ticket = 0;
  DT_TRY(ranks->start(ranks->context, call, stream, &ticket));
  return ranks->wait(ranks->context, ticket);
}

/* What one rank sends, in a ring or straight to each peer. */
static inline size_t collective_bytes_sent(const collective *call, int ranks) {
  size_t one_way = call->count * type_bytes(call->type) * (size_t)(ranks - 1) / (size_t)ranks;
  return call->kind == COLLECTIVE_ALLREDUCE ? 2 * one_way : one_way;
}
