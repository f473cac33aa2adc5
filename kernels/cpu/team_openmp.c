/* team_run in the program. libdtrain, which links no OpenMP, has its own. */
#include "kernels/cpu/team.h"

#include <omp.h>
#ifdef __SSE2__
#include <pmmintrin.h>
#endif

/* Velocities and the gradients of saturated units decay into denormals, where x86 arithmetic is up to a
 * hundred times slower. */
static void run_without_denormals(task_function *function, const void *job, task self) {
#ifdef __SSE2__
  unsigned int mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  function(job, self);
  _mm_setcsr(mode);
#else
  function(job, self);
#endif
}

/* NOLINTNEXTLINE(misc-unused-parameters): the check does not look into the pragma */
void team_run(int threads, int tasks, task_function *function, const void *job) {
  /* All threads or one: for a team of any other size, OpenMP would end threads and start them again. */
#pragma omp parallel num_threads(threads) if (tasks > 1)
  {
    omp_set_num_threads(1); /* what an OpenMP build of OpenBLAS goes by; it lasts until the region ends */
    for (int index = omp_get_thread_num(); index < tasks; index += omp_get_num_threads())
      run_without_denormals(function, job, (task){index, tasks});
  }
}
