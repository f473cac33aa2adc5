/* The one place that decides which device a rank gets, and how many threads. */
#include "base/cgroup.h"
#include "base/log.h"
#include "base/memory.h"
#include "comm/job.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Threads ---- */

/* Each core is split evenly among the ranks that may run on it. */
static double share_of_cores(const cpu_set_t *mine, const cpu_set_t *node, int node_size) {
  double share = 0;
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (!CPU_ISSET(core, mine)) continue;
    int claims = 0;
    for (int rank = 0; rank < node_size; rank++) claims += CPU_ISSET(core, &node[rank]) != 0;
    share += 1.0 / claims;
  }
  return share;
}

static dt_status count_threads(comm *ranks, int *threads) {
  cpu_set_t mine, *node = NULL;
  if (sched_getaffinity(0, sizeof mine, &mine) != 0)
    return DT_FAIL(DT_FAILED, "cannot tell which cores this process may use: %m");
  DT_TRY(DT_NEW(node, (size_t)ranks->node_size));
  dt_status status = job_gather_node(ranks, &mine, sizeof mine, node);
  if (status == DT_OK) {
    double cores = fmin(share_of_cores(&mine, node, ranks->node_size), cgroup_cores() / ranks->node_size);
    *threads = (int)fmax(1, cores + 1e-6); /* thirds must add up to a whole */
  }
  free(node);
  return status;
}

/* mpirun binds each of one or two ranks to a single core unless told otherwise. */
static void mention_binding(const comm *ranks, int threads) {
  bool is_bound = getenv("OMPI_MCA_orte_bound_at_launch") || getenv("PRTE_LAUNCHED");
  double cores = fmin((double)sysconf(_SC_NPROCESSORS_ONLN), cgroup_cores());
  if (is_bound && !getenv("SLURM_JOB_ID") && 2 * threads * ranks->node_size <= cores)
    log_info("mpirun has bound the ranks to %d of this node's %.0f cores; --bind-to none would use them all",
             threads * ranks->node_size, cores);
}

/* ---- GPUs ---- */

/* A rank that sees only its own GPU, as under Slurm's --gpus-per-task, gets that one. */
static dt_status open_gpu(const comm *ranks, int threads, backend_device **device) {
  const backend *cuda = NULL;
  int count = 0;
  DT_TRY(backend_cuda(&cuda));
  DT_TRY(cuda->device_count(&count));
  return cuda->device_open(ranks->node_rank % count, threads, device);
}

static void say_why_not_gpu(char *const *reasons, int size) {
  int lacking = 0, first = 0;
  for (int rank = 0; rank < size; rank++)
    if (*reasons[rank] && lacking++ == 0) first = rank;
  if (lacking == size)
    log_info("device=auto takes the CPU: %s", reasons[first]);
  else
    log_warning("device=auto takes the CPU on every rank, because rank %d has no GPU: %s", first,
                reasons[first]);
}

/* Leaves `*device` NULL unless every rank has a GPU. */
static dt_status try_gpus(comm *ranks, int threads, backend_device **device) {
  bool has_gpu = open_gpu(ranks, threads, device) == DT_OK, all_have = true;
  char **reasons = NULL;
  dt_status status = comm_gather_strings(ranks, has_gpu ? "" : error_message(), &reasons);
  for (int rank = 0; status == DT_OK && rank < ranks->size; rank++) all_have &= !*reasons[rank];
  if (!all_have) {
    say_why_not_gpu(reasons, ranks->size);
    if (has_gpu) (*device)->ops->device_close(*device);
    *device = NULL;
  }
  free((void *)reasons);
  return status;
}

static dt_status open_device(comm *ranks, device_choice choice, int threads, backend_device **device) {
  static const char *const settings[] = {"device=auto", "device=cuda", "device=cpu"};
  DT_TRY(comm_compare(ranks, "settings", settings[choice]));
  int share = 0;
  DT_TRY(count_threads(ranks, &share));
  int count = threads ? threads : share;

  if (choice == DEVICE_CUDA && open_gpu(ranks, count, device) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT,
                   "device=cuda, but there is no GPU to use: %s. Give device=cpu or device=auto.",
                   error_message());
  if (choice == DEVICE_AUTO) DT_TRY(try_gpus(ranks, count, device));
  if (!*device && !threads) mention_binding(ranks, share);
  if (!*device) DT_TRY(backend_cpu()->device_open(0, count, device));
  (*device)->threads = count;
  return DT_OK;
}

dt_status comm_open_device(comm *ranks, device_choice choice, int threads, backend_device **device) {
  comm alone = {.size = 1, .node_size = 1};
  if (!ranks) ranks = &alone;
  *device = NULL;
  dt_status status = comm_agree(ranks, open_device(ranks, choice, threads, device));
  if (status != DT_OK && *device) {
    (*device)->ops->device_close(*device);
    *device = NULL;
  }
  return status;
}
