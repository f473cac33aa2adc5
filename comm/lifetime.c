/* Joining a job and leaving it. */
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "comm/heartbeat.h"
#include "comm/job.h"
#include "comm/leaks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* The first of these environment variables that is set, as a number, or else `fallback`. */
static int first_variable(const char *const names[3], int fallback) {
  for (int i = 0; i < 3; i++) {
    const char *value = getenv(names[i]);
    if (value) return (int)strtol(value, NULL, 10);
  }
  return fallback;
}

/* What the launcher says that it started. mpirun comes first: inside an allocation it runs under srun. */
static void read_launcher(int *rank, int *size) {
  static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
  static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
  *size = first_variable(sizes, getenv("PMIX_RANK") ? 0 : 1); /* 0: only MPI knows */
  /* The shell of `srun --pty` is alone, however many tasks its step has. */
  if (getenv("SLURM_PTY_PORT") && !getenv(sizes[0]) && !getenv("PMIX_RANK")) *size = 1;
  *rank = *size == 1 ? 0 : first_variable(ranks, 0);
}

/* Each of the processes would train alone, into the same folder. They cannot agree, so the first speaks. */
static dt_status refuse_strangers(int rank, int size) {
  if (rank != 0) {
    sleep(1); /* the launcher may end the first as soon as another exits */
    return DT_FAIL(DT_BAD_INPUT, "%s", "");
  }
  return DT_FAIL(
      DT_BAD_INPUT,
      "%d processes were started, but not as one MPI job, so each would run alone. Start them with "
      "srun --mpi=pmix, or with Open MPI's mpirun.",
      size);
}

static dt_status start_mpi(comm *ranks) {
  int threading = 0;
  MPI_TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threading));
  ranks->has_mpi = true;
  MPI_TRY(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  MPI_TRY(MPI_Comm_rank(MPI_COMM_WORLD, &ranks->rank));
  MPI_TRY(MPI_Comm_size(MPI_COMM_WORLD, &ranks->size));
  log_silence(ranks->rank != 0);
  if (threading < MPI_THREAD_MULTIPLE)
    return DT_FAIL(DT_FAILED, "this MPI was built without MPI_THREAD_MULTIPLE. Use Open MPI 4.1 or later.");
  MPI_TRY(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &ranks->node));
  MPI_TRY(MPI_Comm_rank(ranks->node, &ranks->node_rank));
  MPI_TRY(MPI_Comm_size(ranks->node, &ranks->node_size));
  return DT_OK;
}

/* Two builds may round differently, and their replicas would drift apart. */
static dt_status compare_builds(comm *ranks) {
  char *program = NULL, fingerprint[64];
  size_t bytes = 0;
  DT_TRY(file_read_all("/proc/self/exe", (size_t)1 << 30, &program, &bytes));
  snprintf(fingerprint, sizeof fingerprint, "a program with checksum %016" PRIx64,
           (uint64_t)XXH3_64bits(program, bytes));
  free(program);
  return comm_compare(ranks, "build of dtrain", fingerprint);
}

dt_status comm_start(comm **ranks) {
  DT_TRY(DT_NEW(*ranks, 1));
  comm *job = *ranks;
  job->size = job->node_size = 1;
  job->node = MPI_COMM_NULL;
  gethostname(job->host, sizeof job->host - 1);
  DT_TRY(watchdog_start(job->host, &job->watchdog));

  int launched_rank = 0, launched_size = 0;
  read_launcher(&launched_rank, &launched_size);
  if (launched_size == 1) return DT_OK;
  if (getenv("PMIX_RANK") || getenv("PMI_RANK")) {
    watchdog_waiting(job->watchdog, true);
    leaks_begin_excuse();
    dt_status status = start_mpi(job);
    leaks_end_excuse();
    watchdog_waiting(job->watchdog, false);
    DT_TRY(status);
  }
  if (job->size < launched_size) return refuse_strangers(launched_rank, launched_size);
  if (job->size == 1) return DT_OK;
  DT_TRY(watchdog_join(job->watchdog, job->rank, job->size));
  DT_TRY(heartbeat_start(job));
  return compare_builds(job);
}

static void print_message(dt_status status) {
  if (status != DT_OK && *error_message()) fprintf(stderr, "dtrain: %s\n", error_message());
  error_set("%s", "");
}

/* The first agreement may be met by any collective call of the others, which then fails; the second is met
 * only here. So after it, every rank has finished its work and cleaned up. */
static dt_status agree_on_end(comm *ranks, dt_status status) {
  bool has_failed = status != DT_OK && status != DT_STOPPED;
  if (ranks->agreed.status == DT_OK || !has_failed) status = comm_agree(ranks, status);
  return job_agree_anew(ranks, status);
}

dt_status comm_stop(comm *ranks, dt_status status) {
  if (!ranks) {
    print_message(status);
    return status;
  }
  comm_close_exchange(ranks);
  status = agree_on_end(ranks, status);
  print_message(ranks->rank == 0 ? status : DT_OK);
  fflush(stdout); /* once any rank exits with a failure, the launcher may end this one */

  if (ranks->watchdog) watchdog_conclude(ranks->watchdog, status);
  heartbeat_stop(ranks->heartbeat);
  /* After a failure NCCL may hold unmatched work, and its clean-up would wait for that. */
  if (ranks->nccl_group && status != DT_FAILED) ranks->nccl->close(ranks->nccl_group);
  if (ranks->node != MPI_COMM_NULL) MPI_Comm_free(&ranks->node);
  leaks_begin_excuse();
  if (ranks->has_mpi) MPI_Finalize();
  leaks_end_excuse();
  watchdog_stop(ranks->watchdog);
  free(ranks);
  return status;
}

int comm_rank(const comm *ranks) { return ranks->rank; }

int comm_size(const comm *ranks) { return ranks->size; }

int comm_node_size(const comm *ranks) { return ranks->node_size; }

void comm_describe_library(char *text, size_t capacity) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  int length = 0;
  MPI_Get_library_version(version, &length);
  snprintf(text, capacity, "%.*s", (int)strcspn(version, ",\n"), version);
}

const char *comm_host(const comm *ranks) { return ranks->host; }

void comm_set_timeout(comm *ranks, double seconds) { watchdog_set_timeout(ranks->watchdog, seconds); }

void comm_progress(comm *ranks, int64_t step) { watchdog_reach(ranks->watchdog, step); }

void comm_note_gpu(comm *ranks, const backend_device *device, gpu_state state) {
  if (!device->is_host) watchdog_gpu(ranks->watchdog, state);
}

void comm_busy(comm *ranks, const char *activity) { watchdog_busy(ranks->watchdog, activity); }
