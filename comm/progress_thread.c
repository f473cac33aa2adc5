#include "comm/progress_thread.h"

#include "base/failure.h"
#include "base/memory.h"
#include "base/thread.h"
#include "comm/allreduce.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum { ROUTE_HOST, ROUTE_DEVICE, ROUTE_STAGED } route;

typedef struct {
  char *values;
  size_t count;
  dt_type type;
  backend_stream *stream;
} queued_sum;

struct progress_thread {
  watchdog *watchdog;
  backend_device *device;
  route route;
  allreduce sums;
  void *staging; /* one piece of pinned memory, for ROUTE_STAGED */
  pthread_t thread;
  bool has_thread;

  pthread_mutex_t lock; /* guards all that follows */
  pthread_cond_t changed;
  queued_sum queue[EXCHANGE_MAX_STARTED];
  uint64_t started, summed, finished; /* counts of sums: started >= summed >= finished */
  bool is_closing;
  kept_failure failure; /* the thread ends at its first */
};

/* ---- The progress thread ---- */

static dt_status sum_piece(progress_thread *self, const queued_sum *piece) {
  if (self->route == ROUTE_HOST) return allreduce_host(&self->sums, piece->values, piece->count, piece->type);
  if (self->route == ROUTE_DEVICE)
    return allreduce_device(&self->sums, piece->values, piece->count, piece->type);

  backend_device *device = self->device;
  size_t bytes = piece->count * type_bytes(piece->type);
  DT_TRY(device->ops->copy(device, self->staging, piece->values, bytes, piece->stream));
  DT_TRY(allreduce_host(&self->sums, self->staging, piece->count, piece->type));
  return device->ops->copy(device, piece->values, self->staging, bytes, piece->stream);
}

static dt_status sum_whole(progress_thread *self, const queued_sum *whole) {
  DT_TRY(self->device->ops->stream_wait(self->device, whole->stream));
  size_t width = type_bytes(whole->type), most = ALLREDUCE_PIECE_BYTES / width;
  for (size_t first = 0; first < whole->count; first += most) {
    queued_sum piece = *whole;
    piece.values += first * width;
    piece.count = whole->count - first < most ? whole->count - first : most;
    DT_TRY(sum_piece(self, &piece));
    watchdog_work(self->watchdog);
  }
  return DT_OK;
}

static void *run_sums(void *argument) {
  progress_thread *self = argument;
  worker_resign(); /* it reports the pieces that it finishes */
  pthread_mutex_lock(&self->lock);
  while (!self->is_closing && self->failure.status == DT_OK) {
    if (self->summed == self->started) {
      pthread_cond_wait(&self->changed, &self->lock);
      continue;
    }
    queued_sum next = self->queue[self->summed % EXCHANGE_MAX_STARTED];
    pthread_mutex_unlock(&self->lock);
    dt_status status = sum_whole(self, &next);
    pthread_mutex_lock(&self->lock);
    if (status == DT_OK) self->summed++;
    failure_keep(&self->failure, status);
    pthread_cond_broadcast(&self->changed);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

/* ---- The plan's thread ---- */

static dt_status start_sum(void *context, void *values, size_t count, dt_type type, backend_stream *stream) {
  progress_thread *self = context;
  if (self->started - self->finished == EXCHANGE_MAX_STARTED)
    return DT_FAIL(DT_FAILED, "a plan started more than %d sums at once", EXCHANGE_MAX_STARTED);
  pthread_mutex_lock(&self->lock);
  self->queue[self->started++ % EXCHANGE_MAX_STARTED] = (queued_sum){values, count, type, stream};
  pthread_mutex_unlock(&self->lock);
  pthread_cond_broadcast(&self->changed);
  return DT_OK;
}

static dt_status finish_sum(void *context) {
  progress_thread *self = context;
  if (self->finished == self->started)
    return DT_FAIL(DT_FAILED, "a plan finished a sum that it never started");
  watchdog_waiting(self->watchdog, true);
  self->sums.is_awaited = true;
  pthread_mutex_lock(&self->lock);
  while (self->summed == self->finished && self->failure.status == DT_OK)
    pthread_cond_wait(&self->changed, &self->lock);
  dt_status status = DT_OK;
  if (self->summed > self->finished)
    self->finished++;
  else
    status = failure_raise(&self->failure);
  pthread_mutex_unlock(&self->lock);
  self->sums.is_awaited = false;
  watchdog_waiting(self->watchdog, false);
  return status;
}

/* Every rank must take the same route, as their messages differ. Collective. */
static dt_status choose_route(comm *ranks, transport_choice choice, const backend_device *device,
                              route *chosen) {
  cuda_support support = allreduce_cuda_support();
  /* A library that is known to read a device pointer on the host would crash. */
  if (choice == TRANSPORT_MPI_CUDA && support != CUDA_SUPPORT_ON && support != CUDA_SUPPORT_UNKNOWN)
    return DT_FAIL(DT_BAD_INPUT, "comm=mpi_cuda, but %s. Give comm=mpi.", comm_describe_cuda_support());
  int64_t aware =
      choice == TRANSPORT_MPI_CUDA || (choice != TRANSPORT_MPI_PINNED && support == CUDA_SUPPORT_ON);
  DT_TRY(comm_sum_integers(ranks, &aware, 1));
  *chosen = device->is_host ? ROUTE_HOST : aware == ranks->size ? ROUTE_DEVICE : ROUTE_STAGED;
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
  if (self->route == ROUTE_STAGED)
    DT_TRY(device->ops->alloc_pinned(device, ALLREDUCE_PIECE_BYTES, &self->staging));
  DT_TRY(thread_start(&self->thread, run_sums, self, "for the exchange"));
  self->has_thread = true;

  ranks->exchange =
      (backend_exchange){.context = self, .start = start_sum, .finish = finish_sum, .ranks = ranks->size};
  snprintf(ranks->exchange_name, sizeof ranks->exchange_name, "%s", names[self->route]);
  return DT_OK;
}

void progress_thread_close(progress_thread *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->is_closing = true;
  self->sums.is_cancelled = self->summed < self->started;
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
