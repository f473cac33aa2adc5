#include "comm/courier.h"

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
} parcel;

struct courier {
  watch *watch;
  backend_device *device;
  route route;
  allreduce sums;
  void *staging; /* one piece of pinned memory, for ROUTE_STAGED */
  pthread_t thread;
  bool has_thread;

  pthread_mutex_t lock; /* guards all that follows */
  pthread_cond_t changed;
  parcel queue[EXCHANGE_MAX_STARTED];
  uint64_t started, summed, finished; /* counts of parcels: started >= summed >= finished */
  bool is_closing;
  kept_failure failure; /* the thread ends at its first */
};

/* ---- The courier's thread ---- */

static dt_status sum_piece(courier *carrier, const parcel *piece) {
  if (carrier->route == ROUTE_HOST)
    return allreduce_host(&carrier->sums, piece->values, piece->count, piece->type);
  if (carrier->route == ROUTE_DEVICE)
    return allreduce_device(&carrier->sums, piece->values, piece->count, piece->type);

  backend_device *device = carrier->device;
  size_t bytes = piece->count * type_bytes(piece->type);
  DT_TRY(device->ops->copy(device, carrier->staging, piece->values, bytes, piece->stream));
  DT_TRY(allreduce_host(&carrier->sums, carrier->staging, piece->count, piece->type));
  return device->ops->copy(device, piece->values, carrier->staging, bytes, piece->stream);
}

static dt_status sum_parcel(courier *carrier, const parcel *whole) {
  DT_TRY(carrier->device->ops->stream_wait(carrier->device, whole->stream));
  size_t width = type_bytes(whole->type), most = ALLREDUCE_PIECE_BYTES / width;
  for (size_t first = 0; first < whole->count; first += most) {
    parcel piece = *whole;
    piece.values += first * width;
    piece.count = whole->count - first < most ? whole->count - first : most;
    DT_TRY(sum_piece(carrier, &piece));
    watch_work(carrier->watch);
  }
  return DT_OK;
}

static void *deliver(void *argument) {
  courier *carrier = argument;
  pthread_mutex_lock(&carrier->lock);
  while (!carrier->is_closing && carrier->failure.status == DT_OK) {
    if (carrier->summed == carrier->started) {
      pthread_cond_wait(&carrier->changed, &carrier->lock);
      continue;
    }
    parcel next = carrier->queue[carrier->summed % EXCHANGE_MAX_STARTED];
    pthread_mutex_unlock(&carrier->lock);
    dt_status status = sum_parcel(carrier, &next);
    pthread_mutex_lock(&carrier->lock);
    if (status == DT_OK) carrier->summed++;
    failure_keep(&carrier->failure, status);
    pthread_cond_broadcast(&carrier->changed);
  }
  pthread_mutex_unlock(&carrier->lock);
  return NULL;
}

/* ---- The plan's thread ---- */

static dt_status start_sum(void *context, void *values, size_t count, dt_type type, backend_stream *stream) {
  courier *carrier = context;
  if (carrier->started - carrier->finished == EXCHANGE_MAX_STARTED)
    return DT_FAIL(DT_FAILED, "a plan started more than %d sums at once", EXCHANGE_MAX_STARTED);
  pthread_mutex_lock(&carrier->lock);
  carrier->queue[carrier->started++ % EXCHANGE_MAX_STARTED] = (parcel){values, count, type, stream};
  pthread_mutex_unlock(&carrier->lock);
  pthread_cond_broadcast(&carrier->changed);
  return DT_OK;
}

static dt_status finish_sum(void *context) {
  courier *carrier = context;
  if (carrier->finished == carrier->started)
    return DT_FAIL(DT_FAILED, "a plan finished a sum that it never started");
  watch_waiting(carrier->watch, true);
  carrier->sums.is_awaited = true;
  pthread_mutex_lock(&carrier->lock);
  while (carrier->summed == carrier->finished && carrier->failure.status == DT_OK)
    pthread_cond_wait(&carrier->changed, &carrier->lock);
  dt_status status = DT_OK;
  if (carrier->summed > carrier->finished)
    carrier->finished++;
  else
    status = failure_raise(&carrier->failure);
  pthread_mutex_unlock(&carrier->lock);
  carrier->sums.is_awaited = false;
  watch_waiting(carrier->watch, false);
  return status;
}

/* Every rank must take the same route, as their messages differ. Collective. */
static dt_status choose_route(comm *ranks, const backend_device *device, route *chosen) {
  int64_t aware = !device->is_host && allreduce_takes_device_memory();
  DT_TRY(comm_sum_integers(ranks, &aware, 1));
  *chosen = device->is_host ? ROUTE_HOST : aware == ranks->size ? ROUTE_DEVICE : ROUTE_STAGED;
  return DT_OK;
}

dt_status courier_open(comm *ranks, backend_device *device) {
  static const char *const names[] = {"MPI", "CUDA-aware MPI", "MPI through pinned memory"};
  DT_TRY(DT_NEW(ranks->courier, 1));
  courier *carrier = ranks->courier;
  carrier->watch = ranks->watch;
  carrier->device = device;
  pthread_mutex_init(&carrier->lock, NULL);
  pthread_cond_init(&carrier->changed, NULL);

  DT_TRY(allreduce_open(ranks, &carrier->sums));
  DT_TRY(choose_route(ranks, device, &carrier->route));
  if (carrier->route == ROUTE_STAGED)
    DT_TRY(device->ops->alloc_pinned(device, ALLREDUCE_PIECE_BYTES, &carrier->staging));
  DT_TRY(thread_start(&carrier->thread, deliver, carrier, "for the exchange"));
  carrier->has_thread = true;

  ranks->exchange =
      (backend_exchange){.context = carrier, .start = start_sum, .finish = finish_sum, .ranks = ranks->size};
  snprintf(ranks->exchange_name, sizeof ranks->exchange_name, "%s", names[carrier->route]);
  return DT_OK;
}

void courier_close(courier *carrier) {
  if (!carrier) return;
  pthread_mutex_lock(&carrier->lock);
  carrier->is_closing = true;
  carrier->sums.is_cancelled = carrier->summed < carrier->started;
  pthread_cond_broadcast(&carrier->changed);
  pthread_mutex_unlock(&carrier->lock);
  if (carrier->has_thread) pthread_join(carrier->thread, NULL);

  if (carrier->staging && !carrier->sums.is_cancelled)
    carrier->device->ops->release_pinned(carrier->device, carrier->staging);
  allreduce_close(&carrier->sums);
  pthread_cond_destroy(&carrier->changed);
  pthread_mutex_destroy(&carrier->lock);
  free(carrier);
}
