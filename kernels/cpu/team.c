#include "kernels/cpu/team.h"

#include <omp.h>
#ifdef __SSE2__
#include <pmmintrin.h>
#endif

/* About what waking the team costs. */
enum { TASK_MIN_OPERATIONS = 1 << 16 };

span span_share(span whole, int index, int shares, size_t grain) {
  size_t grains = (whole.count + grain - 1) / grain;
  size_t first = grains * (size_t)index / (size_t)shares * grain;
  size_t end = grains * ((size_t)index + 1) / (size_t)shares * grain;
  return span_piece(whole, whole.first + first, end - first);
}

int team_tasks(int threads, size_t operations) {
  size_t tasks = operations / TASK_MIN_OPERATIONS + 1;
  return tasks < (size_t)threads ? (int)tasks : threads;
}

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

void team_run(int threads, int tasks, task_function *function, const void *job) {
  /* All threads or one: for a team of any other size, OpenMP would end threads and start them again. */
#pragma omp parallel num_threads(threads) if (tasks > 1)
  {
    omp_set_num_threads(1); /* what an OpenMP build of OpenBLAS goes by; it lasts until the region ends */
    for (int index = omp_get_thread_num(); index < tasks; index += omp_get_num_threads())
      run_without_denormals(function, job, (task){index, tasks});
  }
}
