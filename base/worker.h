/* The CPU time of the threads that the program starts, by which the watchdog tells work from a hang. The
 * process's own clock would not do: MPI's, NCCL's and CUDA's threads poll for ever. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* pthread_create, for a thread whose time counts. */
int worker_create(pthread_t *thread, void *run(void *), void *argument);

/* The calling thread polls, so from now on its time does not count. */
void worker_resign(void);

/* Nanoseconds used by the live workers. It changes when, and only when, any has run. */
uint64_t worker_nanoseconds(void);
