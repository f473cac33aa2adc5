#include "base/parallel.h"

#include "base/failure.h"
#include "base/worker.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MOST_THREADS = 64 };

typedef struct {
  parallel_job *job;
  void *context;
  int64_t count;
  _Atomic int64_t next;
  atomic_int workers;
  pthread_mutex_t lock; /* guards the failure */
  int64_t failed_index;
  kept_failure failure;
} crew;

static void keep_failure(crew *all, int64_t index, dt_status status) {
  /* Jobs are handed out in order, so every earlier one has started and will still be heard. */
  atomic_store(&all->next, all->count);
  pthread_mutex_lock(&all->lock);
  if (index < all->failed_index) {
    all->failed_index = index;
    failure_keep(&all->failure, status);
  }
  pthread_mutex_unlock(&all->lock);
}

static void *work(void *argument) {
  crew *all = argument;
  int worker = atomic_fetch_add(&all->workers, 1);
  for (int64_t index; (index = atomic_fetch_add(&all->next, 1)) < all->count;) {
    dt_status status = all->job(all->context, index, worker);
    if (status != DT_OK) keep_failure(all, index, status);
  }
  return NULL;
}

dt_status parallel_run(int threads, int64_t count, parallel_job *job, void *context) {
  crew all = {.job = job,
              .context = context,
              .count = count,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              .failed_index = count};
  pthread_t helpers[MOST_THREADS - 1];
  int started = 0;
  /* A thread that cannot be started only leaves more for the others. */
  while (started + 1 < threads && started + 1 < count && started + 1 < MOST_THREADS &&
         worker_create(&helpers[started], work, &all) == 0)
    started++;
  work(&all);
  for (int i = 0; i < started; i++) pthread_join(helpers[i], NULL);
  return failure_raise(&all.failure);
}
