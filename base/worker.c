#include "base/worker.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

typedef struct worker {
  void *(*run)(void *);
  void *argument;
  clockid_t clock;
  LIST_ENTRY(worker) link;
} worker;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list */
static LIST_HEAD(, worker) workers;
static _Thread_local worker *listed; /* this thread's entry */

void worker_resign(void) {
  if (!listed) return;
  pthread_mutex_lock(&lock);
  LIST_REMOVE(listed, link);
  pthread_mutex_unlock(&lock);
  listed = NULL;
}

static void *run_listed(void *argument) {
  worker *self = listed = argument;
  pthread_getcpuclockid(pthread_self(), &self->clock);
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&workers, self, link);
  pthread_mutex_unlock(&lock);
  void *result = self->run(self->argument);
  worker_resign();
  free(self);
  return result;
}

int worker_create(pthread_t *thread, void *run(void *), void *argument) {
  worker *self = malloc(sizeof *self);
  if (!self) return ENOMEM;
  *self = (worker){.run = run, .argument = argument};
  int code = pthread_create(thread, NULL, run_listed, self);
  if (code != 0) free(self);
  return code;
}

uint64_t worker_nanoseconds(void) {
  uint64_t total = 0;
  pthread_mutex_lock(&lock);
  for (const worker *each = LIST_FIRST(&workers); each; each = LIST_NEXT(each, link))
    total += clock_nanoseconds(each->clock);
  pthread_mutex_unlock(&lock);
  return total;
}
