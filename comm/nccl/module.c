/* It reaches the GPU through the backend, and so links no CUDA library but NCCL. */
#include "comm/nccl/module.h"

#include <nccl.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(nccl_address) == sizeof(ncclUniqueId), "an address holds NCCL's identifier");

/* ncclBfloat16, which until NCCL 2.24 is declared for C++ alone. */
static const ncclDataType_t WIRE_BFLOAT16 = (ncclDataType_t)9;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
_Static_assert(ncclBfloat16 == 9, "NCCL keeps the numbers of its types");
#endif

/* NCCL picks an algorithm by size, and connects its peers on first use. These sizes reach every one. */
enum { WARM_UP_FIRST_BYTES = 32, WARM_UP_GROWTH = 16, WARM_UP_LAST_BYTES = 32 << 20 };

static dt_status check(ncclResult_t result, const char *action) {
  if (result == ncclSuccess) return DT_OK;
  const char *detail = ncclGetLastError(NULL);
  return DT_FAIL(DT_FAILED,
                 "NCCL could not %s: %s%s%s. NCCL_DEBUG=INFO shows more, and comm=mpi does without it.",
                 action, ncclGetErrorString(result), *detail ? "; " : "", detail);
}

static void describe(char *text, size_t capacity) {
  int version = 0;
  ncclGetVersion(&version);
  snprintf(text, capacity, "NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

static dt_status listen_for_ranks(nccl_address *address) {
  ncclUniqueId id;
  DT_TRY(check(ncclGetUniqueId(&id), "listen for the other ranks"));
  memcpy(address, &id, sizeof id);
  return DT_OK;
}

static dt_status start(void *context, const collective *call, backend_stream *queue,
                       collective_ticket *ticket) {
  int rank = 0, size = 1;
  DT_TRY(check(ncclCommUserRank(context, &rank), "name this rank"));
  DT_TRY(check(ncclCommCount(context, &size), "count the ranks"));
  ncclDataType_t type = call->type == DT_BF16 ? WIRE_BFLOAT16 : ncclFloat32;
  cudaStream_t stream = (cudaStream_t)queue;
  size_t share = call->count / (size_t)size;
  void *all = call->values, *own = (char *)all + share * (size_t)rank * type_bytes(call->type);
  *ticket = 0;
  switch (call->kind) {
  case COLLECTIVE_ALLREDUCE:
    return check(ncclAllReduce(all, all, call->count, type, ncclSum, context, stream), "start an allreduce");
  case COLLECTIVE_REDUCE_SCATTER:
    return check(ncclReduceScatter(all, own, share, type, ncclSum, context, stream),
                 "start a reduce-scatter");
  case COLLECTIVE_ALLGATHER:
    return check(ncclAllGather(own, all, share, type, context, stream), "start an allgather");
  }
  __builtin_unreachable();
}

/* The stream's own order is enough. */
static dt_status wait_for(void *context, collective_ticket ticket) {
  (void)context, (void)ticket;
  return DT_OK;
}

static dt_status connect_ranks(const nccl_address *address, int rank, int size, backend_device *device,
                               nccl_group **group) {
  /* NCCL takes the GPU that is current on this thread, as any call of the backend's makes it. */
  backend_stream *stream = NULL;
  DT_TRY(device->ops->stream_create(device, &stream));
  device->ops->stream_destroy(device, stream);

  ncclUniqueId id;
  memcpy(&id, address, sizeof id);
  ncclComm_t joined = NULL;
  DT_TRY(check(ncclCommInitRank(&joined, size, id, rank), "connect the ranks"));
  *group = (nccl_group *)joined;
  return DT_OK;
}

/* The values are whatever the memory held: only the connections matter. A failure releases nothing, since
 * sums may be waiting on the stream, and releasing would wait for them. */
static dt_status warm_up(nccl_group *group, backend_device *device, communicator *exchange) {
  communicator ranks = {.context = group, .start = start, .wait = wait_for, .capturable = true};
  backend_stream *stream = NULL;
  void *values = NULL;
  DT_TRY(check(ncclCommUserRank((ncclComm_t)group, &ranks.rank), "name this rank"));
  DT_TRY(check(ncclCommCount((ncclComm_t)group, &ranks.size), "count the ranks"));
  DT_TRY(device->ops->stream_create(device, &stream));
  DT_TRY(device->ops->alloc(device, WARM_UP_LAST_BYTES, "connecting the ranks", &values));
  for (collective_kind kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_ALLGATHER; kind++) {
    for (size_t bytes = WARM_UP_FIRST_BYTES; bytes <= WARM_UP_LAST_BYTES; bytes *= WARM_UP_GROWTH)
      DT_TRY(collective_run(&ranks, &(collective){kind, values, bytes / sizeof(float), DT_F32}, stream));
    DT_TRY(collective_run(&ranks, &(collective){kind, values, (size_t)ranks.size, DT_BF16}, stream));
  }
  DT_TRY(device->ops->stream_wait(device, stream));
  device->ops->release(device, values);
  device->ops->stream_destroy(device, stream);
  *exchange = ranks;
  return DT_OK;
}

static dt_status poll_group(nccl_group *group) {
  ncclResult_t state = ncclSuccess;
  DT_TRY(check(ncclCommGetAsyncError((ncclComm_t)group, &state), "report on its connections"));
  return state == ncclInProgress ? DT_OK : check(state, "finish a collective");
}

static void abort_group(nccl_group *group) { ncclCommAbort((ncclComm_t)group); }

static void close_group(nccl_group *group) { ncclCommDestroy((ncclComm_t)group); }

const nccl_module nccl_functions = {.describe = describe,
                                    .listen = listen_for_ranks,
                                    .connect = connect_ranks,
                                    .warm_up = warm_up,
                                    .poll = poll_group,
                                    .abort = abort_group,
                                    .close = close_group};
