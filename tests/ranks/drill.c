/* Puts comm/ through what training cannot be made to do on demand. tests/e2e/test_comm.py runs it.
 *
 *   mpirun -np N drill SCENARIO [RANKS [COMM]]
 *
 * RANKS is a string of digits: the ranks that misbehave. With COMM, a value of that key, each rank's CPU
 * poses as a GPU of its own. */
#include "base/bf16.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"
#include "comm/comm.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double TIMEOUT_SECONDS = 2;

typedef struct {
  comm *ranks;
  int rank, size;
  bool is_chosen;
  backend_device *device;
  const communicator *exchange;
} drill;

#define REQUIRE(condition)                                                                                   \
  do {                                                                                                       \
    if (!(condition)) return DT_FAIL(DT_FAILED, "line %d: %s", __LINE__, #condition);                        \
  } while (0)

static dt_status host_values(const drill *d) {
  double real = d->rank + 0.5;
  int64_t whole = ((int64_t)1 << 53) + 1, copied = d->rank + 7;
  DT_TRY(comm_sum_doubles(d->ranks, &real, 1));
  DT_TRY(comm_sum_integers(d->ranks, &whole, 1));
  DT_TRY(comm_broadcast(d->ranks, &copied, sizeof copied));
  REQUIRE(real == d->size * d->size / 2.0 && whole == d->size * (((int64_t)1 << 53) + 1) && copied == 7);

  static const char digits[] = "0123456789";
  char **strings = NULL;
  bool are_right = true;
  DT_TRY(comm_gather_strings(d->ranks, digits + 10 - d->rank, &strings));
  for (int rank = 0; rank < d->size; rank++) are_right &= strcmp(strings[rank], digits + 10 - rank) == 0;
  free((void *)strings);
  REQUIRE(are_right);
  return DT_OK;
}

/* Exact in bfloat16, and spread so widely that the order of a sum shows in its rounding. */
static float part(size_t index, int rank) {
  random_block drawn = random_philox(1, (uint32_t)index, (uint32_t)rank, 0, 0);
  return ((float)(drawn.word[0] % 255) - 127) * (float)(1u << drawn.word[1] % 24);
}

/* The sum in rank order, rounded to its type once. */
static bool is_sum(const drill *d, const void *values, size_t count, dt_type type) {
  for (size_t i = 0; i < count; i++) {
    float total = 0;
    for (int rank = 0; rank < d->size; rank++) total += part(i, rank);
    if (type == DT_F32 ? ((const float *)values)[i] != total
                       : ((const uint16_t *)values)[i] != bf16_from_float(total))
      return false;
  }
  return true;
}

/* All under way at once: fewer values than ranks, odd counts, and more than one piece. */
static dt_status sums(const drill *d) {
  static const size_t counts[] = {1, 2, 1025, (2 << 20) + 3};
  enum { SUMS = 2 * sizeof counts / sizeof *counts };
  void *values[SUMS] = {0};
  collective_ticket tickets[SUMS];
  dt_status status = DT_OK;
  for (int s = 0; s < SUMS; s++) {
    dt_type type = s % 2 ? DT_BF16 : DT_F32;
    float *floats = NULL;
    DT_TRY_GOTO(DT_NEW(floats, counts[s / 2]));
    values[s] = floats;
    for (size_t i = 0; i < counts[s / 2]; i++)
      if (type == DT_F32)
        floats[i] = part(i, d->rank);
      else
        ((uint16_t *)values[s])[i] = bf16_from_float(part(i, d->rank));
    DT_TRY_GOTO(d->exchange->start(d->exchange->context,
                                   &(collective){COLLECTIVE_ALLREDUCE, values[s], counts[s / 2], type}, NULL,
                                   &tickets[s]));
  }
  for (int s = 0; s < SUMS; s++) {
    DT_TRY_GOTO(d->exchange->wait(d->exchange->context, tickets[s]));
    if (!is_sum(d, values[s], counts[s / 2], s % 2 ? DT_BF16 : DT_F32))
      status = DT_FAIL(DT_FAILED, "sum %d is wrong", s);
  }
done:
  for (int s = 0; s < SUMS; s++) free(values[s]);
  return status;
}

/* A reduce-scatter and then an allgather make an allreduce. The shares take more than one piece. */
static dt_status shards(const drill *d) {
  size_t share = (1 << 20) + 3, count = share * (size_t)d->size;
  float *values = NULL;
  dt_status status;
  DT_TRY(DT_NEW(values, count));
  for (size_t i = 0; i < count; i++) values[i] = part(i, d->rank);
  DT_TRY_GOTO(
      collective_run(d->exchange, &(collective){COLLECTIVE_REDUCE_SCATTER, values, count, DT_F32}, NULL));
  for (size_t i = 0; i < count; i++)
    if (i / share != (size_t)d->rank) values[i] = -1;
  DT_TRY_GOTO(collective_run(d->exchange, &(collective){COLLECTIVE_ALLGATHER, values, count, DT_F32}, NULL));
  if (!is_sum(d, values, count, DT_F32)) status = DT_FAIL(DT_FAILED, "the shards are wrong");
done:
  free(values);
  return status;
}

static dt_status step(const drill *d, int64_t number) {
  float value = 1;
  DT_TRY(collective_run(d->exchange, &(collective){COLLECTIVE_ALLREDUCE, &value, 1, DT_F32}, NULL));
  comm_progress(d->ranks, number);
  return DT_OK;
}

/* Prints the route, and tries it. The mock of NCCL carries no sums. */
static dt_status route(const drill *d) {
  if (d->rank == 0) puts(comm_exchange_name(d->ranks));
  if (!d->exchange->start) return DT_OK;
  float value = (float)d->rank;
  DT_TRY(collective_run(d->exchange, &(collective){COLLECTIVE_ALLREDUCE, &value, 1, DT_F32}, NULL));
  REQUIRE(2 * value == (float)(d->size * (d->size - 1)));
  return DT_OK;
}

/* The others finish the sum, and then meet the chosen ranks, which have not yet asked for theirs. */
static dt_status overlap(const drill *d) {
  float value = 1;
  collective_ticket ticket;
  DT_TRY(d->exchange->start(d->exchange->context, &(collective){COLLECTIVE_ALLREDUCE, &value, 1, DT_F32},
                            NULL, &ticket));
  if (!d->is_chosen) DT_TRY(d->exchange->wait(d->exchange->context, ticket));
  DT_TRY(comm_agree(d->ranks, DT_OK));
  if (d->is_chosen) DT_TRY(d->exchange->wait(d->exchange->context, ticket));
  REQUIRE(value == (float)d->size);
  return DT_OK;
}

static dt_status fail_before_collective(const drill *d) {
  if (d->is_chosen) return DT_FAIL(DT_BAD_INPUT, "the drill's fault");
  int64_t value = 0;
  return comm_sum_integers(d->ranks, &value, 1);
}

static dt_status fail_before_step(const drill *d) {
  comm_set_timeout(d->ranks, 600);
  return d->is_chosen ? DT_FAIL(DT_BAD_INPUT, "the drill's fault") : step(d, 1);
}

static dt_status fail_while_others_stop(const drill *d) {
  return d->is_chosen ? DT_FAIL(DT_FAILED, "the drill's fault") : DT_FAIL(DT_STOPPED, "stopped");
}

static void *stay_busy(void *unused) {
  for (double start = clock_seconds(); clock_seconds() - start < 2 * TIMEOUT_SECONDS;) clock_sleep(0.01);
  return unused;
}

/* Nothing announces the work. */
static dt_status work_long(const drill *d) {
  comm_set_timeout(d->ranks, TIMEOUT_SECONDS);
  if (d->is_chosen) stay_busy(NULL);
  return step(d, 1);
}

static dt_status await_worker(const drill *d) {
  comm_set_timeout(d->ranks, TIMEOUT_SECONDS);
  if (d->is_chosen) {
    pthread_t worker;
    DT_TRY(thread_start(&worker, stay_busy, NULL, "to work"));
    pthread_join(worker, NULL);
  }
  return step(d, 1);
}

/* As CUDA's waits do, on this thread and on a loader's, behind a sum that never ends. */
static dt_status spin_on_gpu(const drill *d) {
  comm_set_timeout(d->ranks, TIMEOUT_SECONDS);
  DT_TRY(step(d, 7));
  pthread_t worker;
  DT_TRY(thread_start(&worker, stay_busy, NULL, "to work"));
  comm_note_gpu(d->ranks, &(backend_device){.is_host = false}, GPU_AWAITED);
  stay_busy(NULL);
  pthread_join(worker, NULL);
  return DT_OK;
}

/* The heartbeat goes on, as it does while a read from a dead file server hangs. */
static dt_status hang(const drill *d) {
  comm_set_timeout(d->ranks, TIMEOUT_SECONDS);
  DT_TRY(step(d, 7));
  while (d->is_chosen) pause();
  return step(d, 8);
}

static dt_status hang_while_busy(const drill *d) {
  if (d->is_chosen) comm_busy(d->ranks, "validating");
  return hang(d);
}

static const struct {
  const char *name;
  dt_status (*run)(const drill *d);
} scenarios[] = {
    {"host-values", host_values},
    {"sums", sums},
    {"shards", shards},
    {"route", route},
    {"overlap", overlap},
    {"fail-before-collective", fail_before_collective},
    {"fail-before-step", fail_before_step},
    {"fail-while-others-stop", fail_while_others_stop},
    {"work-long", work_long},
    {"await-worker", await_worker},
    {"spin-on-gpu", spin_on_gpu},
    {"hang", hang},
    {"hang-while-busy", hang_while_busy},
};

/* As an Open MPI 4.1 that was compiled with CUDA answers, whatever opal_cuda_support is. Being the program's
 * own, this comes before the library's. */
int MPIX_Query_cuda_support(void);
int MPIX_Query_cuda_support(void) { return 1; }

static void pose_as_cuda_aware_mpi(void) {
  *(bool *)dlsym(RTLD_DEFAULT, "opal_built_with_cuda_support") = true;
  *(bool *)dlsym(RTLD_DEFAULT, "opal_cuda_support") = getenv("DRILL_CUDA_SUPPORT") != NULL;
}

static transport_choice pose_as_gpu(const drill *d, const char *transport) {
  static const char *const names[] = {"auto", "nccl", "mpi", "mpi_cuda", "mpi_pinned"};
  pose_as_cuda_aware_mpi();
  d->device->is_host = false;
  d->device->uuid[0] = (uint8_t)d->rank;
  transport_choice choice = TRANSPORT_AUTO;
  while (choice < TRANSPORT_MPI_PINNED && strcmp(transport, names[choice]) != 0) choice++;
  return choice;
}

static dt_status run(drill *d, const char *name, const char *chosen, const char *transport) {
  d->rank = comm_rank(d->ranks);
  d->size = comm_size(d->ranks);
  d->is_chosen = strchr(chosen, '0' + d->rank);
  DT_TRY(comm_open_device(d->ranks, DEVICE_CPU, 1, &d->device));
  comm_set_timeout(d->ranks, getenv("DRILL_IMPATIENT") ? TIMEOUT_SECONDS : 600);
  DT_TRY(comm_open_exchange(d->ranks, transport ? pose_as_gpu(d, transport) : TRANSPORT_MPI, d->device,
                            &d->exchange));
  comm_busy(d->ranks, NULL);
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
    if (strcmp(name, scenarios[i].name) == 0) return scenarios[i].run(d);
  return DT_FAIL(DT_BAD_INPUT, "there is no scenario %s", name);
}

int main(int count, char **arguments) {
  drill d = {0};
  dt_status status = comm_start(&d.ranks);
  if (status == DT_OK)
    status = run(&d, count > 1 ? arguments[1] : "", count > 2 ? arguments[2] : "",
                 count > 3 ? arguments[3] : NULL);
  if (d.device) {
    comm_close_exchange(d.ranks);
    d.device->ops->device_close(d.device);
  }
  return (int)comm_stop(d.ranks, status);
}
