/* The choice between NCCL and MPI for sums of device values. */
#include "base/log.h"
#include "base/memory.h"
#include "base/module.h"
#include "comm/nccl_open.h"
#include "comm/progress_thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where a rank stands, as NCCL sees it. */
typedef struct {
  uint8_t uuid[16];
  char host_id[64];  /* NCCL_HOSTID: NCCL takes ranks that differ in it to be on different nodes */
  char problem[256]; /* why this rank cannot load NCCL, or empty */
} seat;

/* Fails, saying why, unless every rank has NCCL and a GPU of its own. */
static dt_status check_seats(const seat *seats, int size, bool trusts_host_ids) {
  for (int rank = 0; rank < size; rank++)
    for (int other = 0; other < rank; other++) {
      bool same_gpu = memcmp(seats[rank].uuid, seats[other].uuid, sizeof seats->uuid) == 0;
      bool same_host = !trusts_host_ids || strcmp(seats[rank].host_id, seats[other].host_id) == 0;
      if (same_gpu && same_host)
        return DT_FAIL(DT_BAD_INPUT, "ranks %d and %d share a GPU, and NCCL needs one for each", other, rank);
    }
  for (int rank = 0; rank < size; rank++)
    if (*seats[rank].problem)
      return DT_FAIL(DT_BAD_INPUT, "rank %d cannot load NCCL: %s", rank, seats[rank].problem);
  return DT_OK;
}

/* Sets ranks->nccl, on every rank or on none. Collective. */
static dt_status choose_nccl(comm *ranks, transport_choice choice, const backend_device *device) {
  seat mine = {0}, *seats = NULL;
  const void *module = NULL;
  const char *host_id = getenv("NCCL_HOSTID");
  memcpy(mine.uuid, device->uuid, sizeof mine.uuid);
  snprintf(mine.host_id, sizeof mine.host_id, "%s", host_id ? host_id : "");
  if (module_find("libdtrain-nccl.so", "nccl_functions", &module) != DT_OK)
    snprintf(mine.problem, sizeof mine.problem, "%s", error_message());

  DT_TRY(DT_NEW(seats, (size_t)ranks->size));
  dt_status status = comm_gather(ranks, &mine, sizeof mine, seats);
  if (status == DT_OK) {
    if (check_seats(seats, ranks->size, choice == TRANSPORT_NCCL) == DT_OK)
      ranks->nccl = module;
    else if (choice == TRANSPORT_NCCL)
      status = DT_FAIL(DT_BAD_INPUT, "comm=nccl, but %s. Give comm=mpi or comm=auto.", error_message());
    else
      log_info("comm=auto takes MPI: %s", error_message());
  }
  free(seats);
  return status;
}

/* Slurm then hides a rank's neighbours from it, and NCCL may fail with "invalid device ordinal". */
static bool slurm_binds_gpus(void) {
  const char *binding = getenv("SLURM_GPU_BIND"), *per_task = getenv("SLURM_TRES_PER_TASK");
  if (binding) return !strstr(binding, "none");
  return getenv("SLURM_GPUS_PER_TASK") || (per_task && strstr(per_task, "gpu"));
}

/* Sets ranks->nccl_group, on every rank or on none. Collective. */
static dt_status try_nccl(comm *ranks, transport_choice choice, backend_device *device) {
  DT_TRY(choose_nccl(ranks, choice, device));
  if (!ranks->nccl) return DT_OK;
  kept_failure refusal = {0};
  DT_TRY(nccl_open(ranks, device, &refusal));
  if (refusal.status == DT_OK) return DT_OK;

  const char *cure =
      slurm_binds_gpus() ? " Give srun --gpu-bind=none, so that each rank sees its neighbours' GPUs." : "";
  if (choice == TRANSPORT_NCCL) return DT_FAIL(DT_FAILED, "comm=nccl, but %s%s", refusal.message, cure);
  log_warning("comm=auto takes MPI, which is slower: %s%s", refusal.message, cure);
  return DT_OK;
}

dt_status comm_open_exchange(comm *ranks, transport_choice choice, backend_device *device,
                             const communicator **exchange) {
  static const char *const settings[] = {"comm=auto", "comm=nccl", "comm=mpi", "comm=mpi_cuda",
                                         "comm=mpi_pinned"};
  *exchange = NULL;
  DT_TRY(comm_compare(ranks, "settings", settings[choice]));
  if (ranks->size == 1) return DT_OK;
  if (device->is_host && choice != TRANSPORT_AUTO && choice != TRANSPORT_MPI)
    return DT_FAIL(DT_BAD_INPUT, "%s needs GPUs, but the ranks are on the CPU. Give comm=mpi or comm=auto.",
                   settings[choice]);
  if (!device->is_host && (choice == TRANSPORT_AUTO || choice == TRANSPORT_NCCL))
    DT_TRY(try_nccl(ranks, choice, device));
  DT_TRY(comm_agree(ranks, ranks->nccl_group ? DT_OK : progress_thread_open(ranks, choice, device)));
  *exchange = &ranks->exchange;
  return DT_OK;
}

/* NCCL's clean-up waits for the other ranks, so it is left to comm_stop. */
void comm_close_exchange(comm *ranks) {
  progress_thread_close(ranks->progress_thread);
  ranks->progress_thread = NULL;
}

const char *comm_exchange_name(const comm *ranks) {
  return *ranks->exchange_name ? ranks->exchange_name : "none";
}
