/* dtrain doctor: what each rank runs on, and whether its arithmetic and its links are right and fast. */
#include "base/bf16.h"
#include "base/clock.h"
#include "src/cli/commands.h"
#include "src/train/hardware.h"
#include "version.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REPEATS = 5, CPU_SIDE = 512, GPU_SIDE = 4096, LARGEST_SUM_BYTES = 64 << 20 };

/* Memory for one check. The values are small whole numbers, so every format holds them and their sums
 * exactly, and a check is for equality. */
typedef struct {
  backend_device *device;
  backend_stream *stream;
  void *host, *on_device;
} workbench;

static void put_value(void *values, size_t index, dt_type type, int value) {
  if (type == DT_BF16)
    ((uint16_t *)values)[index] = bf16_from_float((float)value);
  else
    ((float *)values)[index] = (float)value;
}

static float get_value(const void *values, size_t index, dt_type type) {
  return type == DT_BF16 ? bf16_to_float(((const uint16_t *)values)[index]) : ((const float *)values)[index];
}

static dt_status copy(const workbench *bench, void *to, const void *from, size_t bytes) {
  return bench->device->ops->copy(bench->device, to, from, bytes, bench->stream);
}

/* Prints every rank's line, in rank order. Collective. */
static dt_status print_lines(comm *ranks, const char *mine) {
  char **lines = NULL;
  DT_TRY(comm_gather_strings(ranks, mine, &lines));
  for (int rank = 0; comm_rank(ranks) == 0 && rank < comm_size(ranks); rank++)
    printf("rank %-4d %s\n", rank, lines[rank]);
  fflush(stdout);
  free((void *)lines);
  return DT_OK;
}

static dt_status print_devices(comm *ranks, const backend_device *device) {
  char library[128], line[1024], uuid[48] = "";
  comm_describe_library(library, sizeof library);
  if (comm_rank(ranks) == 0)
    printf("dtrain %s (commit %s), %s, %d rank%s\n\n", DTRAIN_VERSION, DTRAIN_COMMIT, library,
           comm_size(ranks), comm_size(ranks) == 1 ? "" : "s");
  for (int i = 0, at = 0; !device->is_host && i < 16; i++) { /* as nvidia-smi -L prints it */
    const char *before = i == 0 ? ", GPU-" : i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "";
    at += snprintf(uuid + at, sizeof uuid - (size_t)at, "%s%02x", before, device->uuid[i]);
  }
  snprintf(line, sizeof line, "%s: %s%s; %s", comm_host(ranks), device->name, uuid, device->libraries);
  return print_lines(ranks, line);
}

/* ---- The GEMM ---- */

/* From -3 to 3, with no period that a GEMM could hide. */
static int operand(size_t index) { return (int)(((uint32_t)index * 2654435761u >> 16) % 7) - 3; }

/* Freivalds' check, c x = a (b x), which reads every value of c at a cost of side squared. */
static dt_status check_gemm(const float *c, size_t side, precision format) {
  double bx[GPU_SIDE] = {0};
  for (size_t k = 0; k < side; k++)
    for (size_t j = 0; j < side; j++) bx[k] += operand((side + k) * side + j) * (double)(j + 1);
  for (size_t i = 0; i < side; i++) {
    double difference = 0;
    for (size_t j = 0; j < side; j++)
      difference += c[i * side + j] * (double)(j + 1) - operand(i * side + j) * bx[j];
    if (difference != 0)
      return DT_FAIL(DT_FAILED, "row %zu of a matrix product in %s is wrong. Do not train on this device.", i,
                     precision_name(format));
  }
  return DT_OK;
}

/* The device memory holds a, b and c in turn. */
static dt_status time_gemm(const workbench *bench, int side, precision format, double *flops) {
  dt_type type = format == PRECISION_BF16 ? DT_BF16 : DT_F32;
  size_t cells = (size_t)side * (size_t)side, bytes = cells * type_bytes(type);
  char *memory = bench->on_device;
  for (size_t i = 0; i < 2 * cells; i++) put_value(bench->host, i, type, operand(i));
  DT_TRY(copy(bench, memory, bench->host, 2 * bytes));

  matmul_job job = {
      .a = memory, .b = memory + bytes, .c = (float *)(memory + 2 * bytes), .precision = format};
  job.m = job.n = job.k = job.a_pitch = job.b_pitch = job.c_pitch = side;
  DT_TRY(bench->device->ops->matmul(bench->device, &job)); /* the first loads the kernel */
  double start = clock_seconds();
  for (int repeat = 0; repeat < REPEATS; repeat++) DT_TRY(bench->device->ops->matmul(bench->device, &job));
  *flops = 2.0 * (double)cells * side * REPEATS / (clock_seconds() - start);

  DT_TRY(copy(bench, bench->host, job.c, cells * sizeof(float)));
  return check_gemm(bench->host, (size_t)side, format);
}

static dt_status print_gemms(comm *ranks, const workbench *bench, int side) {
  char line[256] = "right;";
  precision last = bench->device->has_tensor_formats ? PRECISION_BF16 : PRECISION_FP32;
  for (precision format = PRECISION_FP32; format <= last; format++) {
    double flops = 0;
    DT_TRY(time_gemm(bench, side, format, &flops));
    size_t used = strlen(line);
    snprintf(line + used, sizeof line - used, "%s %s %.1f %cFLOP/s", format == PRECISION_FP32 ? "" : ",",
             precision_name(format), flops / (flops < 1e12 ? 1e9 : 1e12), flops < 1e12 ? 'G' : 'T');
  }
  if (comm_rank(ranks) == 0) printf("\nmatrix product, %d by %d\n", side, side);
  return print_lines(ranks, line);
}

/* ---- The allreduce ---- */

static dt_status sum_once(comm *ranks, const workbench *bench, const communicator *exchange, size_t count,
                          dt_type type) {
  comm_note_gpu(ranks, bench->device, GPU_AWAITED);
  DT_TRY(collective_run(exchange, &(collective){COLLECTIVE_ALLREDUCE, bench->on_device, count, type},
                        bench->stream));
  DT_TRY(bench->device->ops->stream_wait(bench->device, bench->stream));
  comm_note_gpu(ranks, bench->device, GPU_IDLE);
  return DT_OK;
}

/* Each value gets a part from one rank and 1 from the next, so that its sum is small on any number. */
static dt_status check_sum(comm *ranks, const workbench *bench, const communicator *exchange, size_t count,
                           dt_type type) {
  uint32_t rank = (uint32_t)comm_rank(ranks), size = (uint32_t)comm_size(ranks);
  for (uint32_t i = 0, giver = 0; i < count; i++) {
    uint32_t next = giver + 1 == size ? 0 : giver + 1;
    put_value(bench->host, i, type, rank == giver ? operand(i) : rank == next);
    giver = next;
  }
  DT_TRY(copy(bench, bench->on_device, bench->host, count * type_bytes(type)));
  DT_TRY(sum_once(ranks, bench, exchange, count, type));
  DT_TRY(copy(bench, bench->host, bench->on_device, count * type_bytes(type)));
  for (size_t i = 0; i < count; i++)
    if (get_value(bench->host, i, type) != (float)(operand(i) + 1))
      return DT_FAIL(DT_FAILED, "value %zu of an allreduce through %s is wrong. Do not train over this link.",
                     i, comm_exchange_name(ranks));
  return comm_agree(ranks, DT_OK);
}

static dt_status print_sum(comm *ranks, const workbench *bench, const communicator *exchange, size_t bytes,
                           dt_type type) {
  size_t count = bytes / type_bytes(type);
  DT_TRY(check_sum(ranks, bench, exchange, count, type));
  double start = clock_seconds();
  for (int repeat = 0; repeat < REPEATS; repeat++) DT_TRY(sum_once(ranks, bench, exchange, count, type));
  double seconds = (clock_seconds() - start) / REPEATS;
  if (comm_rank(ranks) == 0)
    printf("%6zu KiB of %s: right; %9.0f us, %6.2f GB/s\n", bytes >> 10, type == DT_BF16 ? "bf16" : "fp32",
           1e6 * seconds, 1e-9 * (double)bytes / seconds);
  return DT_OK;
}

static dt_status print_sums(comm *ranks, const workbench *bench, transport_choice choice) {
  const communicator *exchange = NULL;
  DT_TRY(comm_open_exchange(ranks, choice, bench->device, &exchange));
  if (!exchange) {
    printf("\nallreduce: one rank has none; check the links with mpirun -np N dtrain doctor\n");
    return DT_OK;
  }
  if (comm_rank(ranks) == 0)
    printf("\nallreduce, %s (%s)\n", comm_exchange_name(ranks), comm_describe_cuda_support());
  DT_TRY(print_sum(ranks, bench, exchange, 4 << 10, DT_F32));
  DT_TRY(print_sum(ranks, bench, exchange, 1 << 20, DT_F32));
  DT_TRY(print_sum(ranks, bench, exchange, 1 << 20, DT_BF16));
  return print_sum(ranks, bench, exchange, LARGEST_SUM_BYTES, DT_F32);
}

static dt_status examine(const config *settings, comm *ranks, workbench *bench) {
  backend_device *device = bench->device;
  int side = device->is_host ? CPU_SIDE : GPU_SIDE;
  size_t bytes = 3 * sizeof(float) * (size_t)side * (size_t)side;
  if (comm_size(ranks) > 1 && bytes < LARGEST_SUM_BYTES) bytes = LARGEST_SUM_BYTES;
  DT_TRY(print_devices(ranks, device));
  DT_TRY(device->ops->stream_create(device, &bench->stream));
  DT_TRY(device->ops->alloc_pinned(device, bytes, &bench->host));
  DT_TRY(device->ops->alloc(device, bytes, "the checks", &bench->on_device));
  DT_TRY(print_gemms(ranks, bench, side));
  return print_sums(ranks, bench, settings->comm);
}

dt_status command_doctor(config *settings, comm *ranks) {
  workbench bench = {0};
  comm_set_timeout(ranks, settings->rank_timeout);
  DT_TRY(comm_open_device(ranks, settings->device, settings->threads, &bench.device));
  comm_busy(ranks, "running the checks");
  dt_status status = examine(settings, ranks, &bench);

  const backend *ops = bench.device->ops;
  comm_close_exchange(ranks);
  if (bench.on_device) ops->release(bench.device, bench.on_device);
  if (bench.host) ops->release_pinned(bench.device, bench.host);
  if (bench.stream) ops->stream_destroy(bench.device, bench.stream);
  ops->device_close(bench.device);
  return status;
}
