/* In host memory the sum is made of plain messages: each rank adds up one slice, which is a reduce-scatter,
 * and hands it round, which is an allgather. That moves as few bytes as a ring. MPI_Allreduce would spin on a
 * core that backward needs, allocate in every call, and round a bfloat16 sum once for each rank. */
#include "comm/allreduce.h"

#include "base/bf16.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { CHUNK = 1024 }; /* values added at a time, in the first-level cache */
enum { TAG_PART, TAG_TOTAL };

/* MPI moves data only while it is polled, so naps slow a transfer severalfold. When the rank has nothing else
 * to do, it polls for as long as the transfer would take at this rate. */
static const double SLOW_BYTES_A_SECOND = 2e9;

/* A rank's slice of the values, in elements. */
typedef struct {
  size_t first, count;
} slice;

static slice slice_of(const allreduce *sums, const collective_piece *piece, int rank) {
  size_t count = piece->call.count;
  if (piece->stride) return (slice){piece->stride * (size_t)rank, count / (size_t)sums->size};
  size_t first = count * (size_t)rank / (size_t)sums->size;
  return (slice){first, count * (size_t)(rank + 1) / (size_t)sums->size - first};
}

static void accumulate(float *restrict total, const void *part, size_t count, dt_type type) {
  if (type == DT_F32)
    for (size_t i = 0; i < count; i++) total[i] += ((const float *)part)[i];
  else
    for (size_t i = 0; i < count; i++) total[i] += bf16_to_float(((const uint16_t *)part)[i]);
}

static void store(void *values, const float *restrict total, size_t count, dt_type type) {
  if (type == DT_F32)
    memcpy(values, total, count * sizeof *total);
  else
    for (size_t i = 0; i < count; i++) ((uint16_t *)values)[i] = bf16_from_float(total[i]);
}

/* `mine` holds this rank's part of its slice, and sums->arrivals the others' as [rank][count]. */
static void add_slice(const allreduce *sums, char *mine, size_t count, dt_type type) {
  size_t width = type_bytes(type);
  for (size_t first = 0; first < count; first += CHUNK) {
    size_t chunk = count - first < CHUNK ? count - first : CHUNK;
    float total[CHUNK] = {0};
    for (int rank = 0; rank < sums->size; rank++) {
      const char *part = rank == sums->rank ? mine : sums->arrivals + (size_t)rank * count * width;
      accumulate(total, part + first * width, chunk, type);
    }
    store(mine + first * width, total, chunk, type);
  }
}

/* TAG_PART sends every other rank its slice and receives this rank's; TAG_TOTAL does the reverse. */
static dt_status trade_slices(allreduce *sums, const collective_piece *piece, int tag) {
  char *values = piece->call.values;
  size_t count = piece->call.count, width = type_bytes(piece->call.type);
  slice mine = slice_of(sums, piece, sums->rank);
  int posted = 0;
  for (int distance = 1; distance < sums->size;
       distance++) { /* staggered, so that no rank is everyone's first */
    int other = (sums->rank + distance) % sums->size;
    slice theirs = slice_of(sums, piece, other);
    slice in = tag == TAG_PART ? mine : theirs, out = tag == TAG_PART ? theirs : mine;
    char *to =
        tag == TAG_PART ? sums->arrivals + (size_t)other * in.count * width : values + in.first * width;
    MPI_TRY(
        MPI_Irecv(to, (int)(in.count * width), MPI_BYTE, other, tag, sums->group, &sums->requests[posted++]));
    MPI_TRY(MPI_Isend(values + out.first * width, (int)(out.count * width), MPI_BYTE, other, tag, sums->group,
                      &sums->requests[posted++]));
  }
  double busy_seconds = sums->is_awaited ? (double)(count * width) / SLOW_BYTES_A_SECOND : 0;
  return job_wait(sums->requests, posted, busy_seconds, &sums->is_cancelled);
}

dt_status collective_on_host(allreduce *sums, const collective_piece *piece) {
  const collective *call = &piece->call;
  if (call->kind != COLLECTIVE_ALLGATHER) {
    slice mine = slice_of(sums, piece, sums->rank);
    DT_TRY(trade_slices(sums, piece, TAG_PART));
    add_slice(sums, (char *)call->values + mine.first * type_bytes(call->type), mine.count, call->type);
  }
  return call->kind == COLLECTIVE_REDUCE_SCATTER ? DT_OK : trade_slices(sums, piece, TAG_TOTAL);
}

/* ---- Device memory ---- */

/* Asked of the library that is loaded: clusters swap one Open MPI for another under the same program. In 4.1
 * the query says only how it was compiled, so its parameter opal_cuda_support must be read too. */
cuda_support allreduce_cuda_support(void) {
  int (*query)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
  const bool *is_built = dlsym(RTLD_DEFAULT, "opal_built_with_cuda_support");
  const bool *is_enabled = dlsym(RTLD_DEFAULT, "opal_cuda_support");
  if (is_built && *is_built && is_enabled && !*is_enabled) return CUDA_SUPPORT_OFF;
  if (!query) return CUDA_SUPPORT_UNKNOWN;
  return query() == 1 ? CUDA_SUPPORT_ON : CUDA_SUPPORT_ABSENT;
}

const char *comm_describe_cuda_support(void) {
  static const char *const descriptions[] = {
      [CUDA_SUPPORT_ON] = "this MPI takes device pointers",
      [CUDA_SUPPORT_OFF] = "this MPI takes device pointers only with OMPI_MCA_opal_cuda_support=1 and a GPU",
      [CUDA_SUPPORT_ABSENT] = "this MPI takes no device pointers",
      [CUDA_SUPPORT_UNKNOWN] = "this MPI does not say whether it takes device pointers"};
  return descriptions[allreduce_cuda_support()];
}

/* MPI has no bfloat16. It brings the operands of a user's operation to the host. */
static void add_bf16(void *from, void *to, int *count, MPI_Datatype *type) { // NOLINT: MPI's signature
  (void)type;
  const uint16_t *part = from;
  uint16_t *total = to;
  for (int i = 0; i < *count; i++)
    total[i] = bf16_from_float(bf16_to_float(total[i]) + bf16_to_float(part[i]));
}

dt_status allreduce_device(allreduce *sums, void *values, size_t count, dt_type type) {
  MPI_TRY(MPI_Allreduce(MPI_IN_PLACE, values, (int)count, type == DT_F32 ? MPI_FLOAT : MPI_UINT16_T,
                        type == DT_F32 ? MPI_SUM : sums->add_bf16, sums->group));
  return DT_OK;
}

/* ---- Opening and closing ---- */

dt_status allreduce_open(comm *ranks, allreduce *sums) {
  size_t size = (size_t)ranks->size;
  sums->rank = ranks->rank;
  sums->size = ranks->size;
  sums->group = MPI_COMM_NULL;
  sums->add_bf16 = MPI_OP_NULL;
  DT_TRY(DT_NEW(sums->requests, 2 * size)); /* NOLINT(bugprone-sizeof-expression): a request is a pointer */
  DT_TRY(DT_NEW(sums->arrivals, ALLREDUCE_PIECE_BYTES + size * sizeof(float))); /* slices round up */
  MPI_TRY(MPI_Op_create(add_bf16, 1, &sums->add_bf16));
  return job_copy_world(ranks, &sums->group);
}

void allreduce_close(allreduce *sums) {
  if (sums->is_cancelled) return; /* MPI may still write to what an abandoned sum gave it */
  if (sums->group != MPI_COMM_NULL) MPI_Comm_free(&sums->group);
  if (sums->add_bf16 != MPI_OP_NULL) MPI_Op_free(&sums->add_bf16);
  free(sums->arrivals);
  free((void *)sums->requests);
}
