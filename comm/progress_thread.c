#include "comm/progress_thread.h"

#include "base/failure.h"
#include "base/memory.h"
#include "base/thread.h"
#include "comm/allreduce.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum { MEMORY_HOST, MEMORY_DEVICE, MEMORY_STAGED } memory_route;

enum { QUEUE_LENGTH = 256 };

typedef struct {
  collective call;
  backend_stream *stream;
} queued_collective;

struct progress_thread {
  watchdog *watchdog;
  backend_device *device;
  memory_route route;
  allreduce sums;
  void *staging; /* one piece of pinned memory, for a GPU */
  pthread_t thread;
  bool has_thread;

  pthread_mutex_t lock; /* guards all that follows */
  pthread_cond_t changed;
  queued_collective queue[QUEUE_LENGTH];
  collective_ticket started, ended; /* counts */
  bool is_closing;
  kept_failure failure; /* the thread ends at its first */
};

/* ---- The progress thread ---- */

/* Copies what this rank gives to the pinned memory, where the slices follow each other, or what it gets from
 * there. */
static dt_status stage_piece(progress_thread *self, const collective_piece *piece, backend_stream *stream,
                             bool gives) {
  size_t width = type_bytes(piece->call.type), slices = piece->stride ? (size_t)self->sums.size : 1;
  size_t bytes = piece->call.count / slices * width;
  bool only_own = piece->call.kind == (gives ? COLLECTIVE_ALLGATHER : COLLECTIVE_REDUCE_SCATTER);
  for (size_t rank = 0; rank < slices; rank++) {
    if (only_own && rank != (size_t)self->sums.rank) continue;
    char *there = (char *)piece->call.values + rank * piece->stride * width,
         *here = (char *)self->staging + rank * bytes;
    DT_TRY(self->device->ops->copy(self->device, gives ? here : there, gives ? there : here, bytes, stream));
  }
  return DT_OK;
}

/* MPI has no reduce-scatter that works in place as NCCL's does, so only an allreduce takes device pointers.
 */
static dt_status run_piece(progress_thread *self, const collective_piece *piece, backend_stream *stream) {
  const collective *call = &piece->call;
  if (self->route == MEMORY_HOST) return collective_on_host(&self->sums, piece);
  if (self->route == MEMORY_DEVICE && call->kind == COLLECTIVE_ALLREDUCE)
    return allreduce_device(&self->sums, call->values, call->count, call->type);
  DT_TRY(stage_piece(self, piece, stream, true));
  DT_TRY(collective_on_host(
      &self->sums, &(collective_piece){.call = {call->kind, self->staging, call->count, call->type}}));
  return stage_piece(self, piece, stream, false);
}

static dt_status run_whole(progress_thread *self, const queued_collective *whole) {
  const collective *call = &whole->call;
  DT_TRY(self->device->ops->stream_wait(self->device, whole->stream));
  size_t shares = call->kind == COLLECTIVE_ALLREDUCE ? 1 : (size_t)self->sums.size,
         share = call->count / shares;
  size_t width = type_bytes(call->type), most = ALLREDUCE_PIECE_BYTES / width / shares;
  for (size_t first = 0; first < share; first += most) {
    collective_piece piece = {*call, shares > 1 ? share : 0};
    piece.call.values = (char *)call->values + first * width;
    piece.call.count = shares * (share - first < most ? share - first : most);
    DT_TRY(run_piece(self, &piece, whole->stream));
    watchdog_work(self->watchdog);
  }
  return DT_OK;
}

static void *run_queue(void *argument) {
  progress_thread *self = argument;
  worker_resign(); /* it reports the pieces that it finishes */
  pthread_mutex_lock(&self->lock);
  while (!self->is_closing && self->failure.status == DT_OK) {
    if (self->ended == self->started) {
      pthread_cond_wait(&self->changed, &self->lock);
      continue;
    }
    queued_collective next = self->queue[self->ended % QUEUE_LENGTH];
    pthread_mutex_unlock(&self->lock);
    dt_status status = run_whole(self, &next);
    pthread_mutex_lock(&self->lock);
    if (status == DT_OK) self->ended++;
    failure_keep(&self->failure, status);
    pthread_cond_broadcast(&self->changed);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

/* ---- The plan's thread ---- */

static dt_status wait_for(void *context, collective_ticket ticket) {
  progress_thread *self = context;
  if (ticket >= self->started)
    return DT_FAIL(DT_FAILED, "a plan waited for a collective that it never started");
  watchdog_waiting(self->watchdog, true);
  self->sums.is_awaited = true;
  pthread_mutex_lock(&self->lock);
  while (self->ended <= ticket && self->failure.status == DT_OK)
    pthread_cond_wait(&self->changed, &self->lock);
  dt_status status = self->ended > ticket ? DT_OK : failure_raise(&self->failure);
  pthread_mutex_unlock(&self->lock);
  self->sums.is_awaited = false;
  watchdog_waiting(self->watchdog, false);
  return status;
}

static dt_status start(void *context, const collective *call, backend_stream *stream,
                       collective_ticket *ticket) {
  progress_thread *self = context;
  if (self->started >= QUEUE_LENGTH) DT_TRY(wait_for(self, self->started - QUEUE_LENGTH)); /* for its slot */
  pthread_mutex_lock(&self->lock);
  *ticket = self->started++;
  self->queue[*ticket % QUEUE_LENGTH] = (queued_collective){*call, stream};
  pthread_mutex_unlock(&self->lock);
  pthread_cond_broadcast(&self->changed);
  return DT_OK;
}

/* Every rank must take the same route, as their messages differ. Collective. */
static dt_status choose_route(comm *ranks, transport_choice choice, const backend_device *device,
                              memory_route *chosen) {
  cuda_support support = allreduce_cuda_support();
  /* A library that is known to read a device pointer on the host would crash. */
  if (choice == TRANSPORT_MPI_CUDA && support != CUDA_SUPPORT_ON && support != CUDA_SUPPORT_UNKNOWN)
    return DT_FAIL(DT_BAD_INPUT, "comm=mpi_cuda, but %s. Give comm=mpi.", comm_describe_cuda_support());
  int64_t aware =
      choice == TRANSPORT_MPI_CUDA || (choice != TRANSPORT_MPI_PINNED && support == CUDA_SUPPORT_ON);
  DT_TRY(comm_sum_integers(ranks, &aware, 1));
  *chosen = device->is_host ? MEMORY_HOST : aware == ranks->size ? MEMORY_DEVICE : MEMORY_STAGED;
  return DT_OK;
}

dt_status progress_thread_open(comm *ranks, transport_choice choice, backend_device *device) {
  static const char *const names[] = {"MPI", "CUDA-aware MPI", "MPI through pinned memory"};
  DT_TRY(DT_NEW(ranks->progress_thread, 1));
  progress_thread *self = ranks->progress_thread;
  self->watchdog = ranks->watchdog;
  self->device = device;
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->changed, NULL);

  DT_TRY(allreduce_open(ranks, &self->sums));
  DT_TRY(choose_route(ranks, choice, device, &self->route));
  if (self->route != MEMORY_HOST)
    DT_TRY(device->ops->alloc_pinned(device, ALLREDUCE_PIECE_BYTES, &self->staging));
  DT_TRY(thread_start(&self->thread, run_queue, self, "for the exchange"));
  self->has_thread = true;

  ranks->exchange = (communicator){
      .context = self, .start = start, .wait = wait_for, .rank = ranks->rank, .size = ranks->size};
  snprintf(ranks->exchange_name, sizeof ranks->exchange_name, "%s", names[self->route]);
  return DT_OK;
}

void progress_thread_close(progress_thread *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->is_closing = true;
  self->sums.is_cancelled = self->ended < self->started;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
  if (self->has_thread) pthread_join(self->thread, NULL);

  if (self->staging && !self->sums.is_cancelled)
    self->device->ops->release_pinned(self->device, self->staging);
  allreduce_close(&self->sums);
  pthread_cond_destroy(&self->changed);
  pthread_mutex_destroy(&self->lock);
  free(self);
}
