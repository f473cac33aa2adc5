/* MPI's errors and waits. */
#include "base/clock.h"
#include "comm/job.h"

#include <math.h>
#include <string.h>

/* A peer that is ready answers within the spin. After it, naps are a fraction of the time waited so far. */
static const double SPIN_SECONDS = 200e-6, NAP_FRACTION = 1.0 / 16, LONGEST_NAP_SECONDS = 2e-3;

dt_status job_mpi_failure(int code, const char *call) {
  char reason[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, reason, &length);
  return DT_FAIL(DT_FAILED, "%.*s failed: %s. Check the nodes and their network with dtrain doctor.",
                 (int)strcspn(call, "("), call, reason);
}

dt_status job_wait(MPI_Request *requests, int count, double busy_seconds, const atomic_bool *cancelled) {
  double start = clock_seconds();
  for (;;) {
    int done = 0;
    MPI_TRY(MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE));
    if (done) return DT_OK;
    if (cancelled && *cancelled) return DT_FAIL(DT_FAILED, "a sum over the ranks was abandoned");
    double waited = clock_seconds() - start;
    if (waited > SPIN_SECONDS + busy_seconds) clock_sleep(fmin(waited * NAP_FRACTION, LONGEST_NAP_SECONDS));
  }
}
