#include "kernels/cpu/blas.h"

#include "base/memory.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

/* OpenBLAS's pool of buffers, which it exports but cblas.h does not declare. A freed one stays mapped. */
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

enum { BUFFER_BYTES = 129 << 20, MAX_BUFFERS = 64 }; /* x86-64's 128 MB and a margin */

static pthread_mutex_t reserving = PTHREAD_MUTEX_INITIALIZER;
static atomic_int buffers;
static sem_t free_buffers;

static dt_status add_buffers(int callers) {
  int64_t free_bytes = memory_address_space_left();
  if (buffers == 0 && free_bytes < BUFFER_BYTES) return memory_fail(BUFFER_BYTES, "BLAS's work space");
  int had = buffers, count = had > 0 ? had : 1;
  while (count < callers && count < MAX_BUFFERS && (int64_t)(count + 1) * BUFFER_BYTES <= free_bytes / 3)
    count++;
  if (count == had) return DT_OK;

  if (had == 0) sem_init(&free_buffers, 0, 0);
  for (int i = 0; i < had; i++) blas_enter();
  void *held[MAX_BUFFERS];
  for (int i = 0; i < count; i++) held[i] = blas_memory_alloc(0);
  for (int i = 0; i < count; i++) {
    blas_memory_free(held[i]);
    sem_post(&free_buffers);
  }
  buffers = count;
  return DT_OK;
}

dt_status blas_reserve(int callers) {
  if (!memory_is_limited()) return DT_OK;
  pthread_mutex_lock(&reserving);
  dt_status status = add_buffers(callers);
  pthread_mutex_unlock(&reserving);
  return status;
}

void blas_enter(void) {
  while (buffers > 0 && sem_wait(&free_buffers) != 0) continue; /* a signal came */
}

void blas_leave(void) {
  if (buffers > 0) sem_post(&free_buffers);
}
