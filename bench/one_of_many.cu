/* Times the real multi-rank step on one GPU, as one of RANKS ranks whose collectives cost nothing.
 *
 *   one_of_many NET INPUTS ROWS RANKS allreduce|factors|sharded tf32|bf16 [WIRE [OCCUPIED]]
 *
 * ROWS is a rank's share of the bunch, and the optimiser is SGD with momentum. With RANKS 1 it is the plain
 * step. OCCUPIED SMs are held by a kernel that stands in for NCCL's. It prints one JSON object. */
#include "bench/trial.cuh"

#include <chrono>
#include <map>

enum { DATA_ROWS = 32768, TIMINGS = 7 };

/* ---- The free wire ---- */

using Allgathers = std::map<void *, collective>;

static dt_status start(void *allgathers, const collective *call, backend_stream *, collective_ticket *) {
  if (call->kind == COLLECTIVE_ALLGATHER) (*static_cast<Allgathers *>(allgathers))[call->values] = *call;
  return DT_OK;
}

static dt_status wait_for(void *, collective_ticket) { return DT_OK; }

/* GEMMs run faster on zeros, so the other ranks' factors become copies of this rank's. */
static void fill_other_shares(const Allgathers &allgathers, int ranks) {
  for (const auto &[values, call] : allgathers) {
    const size_t share = call.count * type_bytes(call.type) / ranks;
    for (int rank = 1; rank < ranks; rank++)
      check(cudaMemcpy(static_cast<char *>(values) + rank * share, values, share, cudaMemcpyDefault));
  }
  check(cudaDeviceSynchronize());
}

/* ---- The stand-in for NCCL: a block with all of an SM's shared memory leaves room for no other ---- */

static __device__ int blocks_started;
static __device__ volatile bool is_released;

/* It spins, as NCCL's kernels do. On an H100, a __nanosleep here delays the end of every other kernel until
 * it wakes. */
static __global__ void occupy() {
  atomicAdd(&blocks_started, 1);
  while (!is_released) continue;
}

static void occupy_sms(int count) {
  int shared_bytes;
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  check(cudaFuncSetAttribute(occupy, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  occupy<<<count, 1, shared_bytes, stream>>>();
  check(cudaGetLastError());
  for (int started = 0; started < count;)
    check(cudaMemcpyFromSymbol(&started, blocks_started, sizeof started));
}

static void release_sms() {
  const bool yes = true;
  check(cudaMemcpyToSymbol(is_released, &yes, sizeof yes));
}

/* ---- The step ---- */

/* Microseconds a step, over so many full launches. */
static double time_launches(const Trial &trial, backend_plan *plan, int launches) {
  const auto started = std::chrono::steady_clock::now();
  launch_record record;
  for (int launch = 0; launch < launches; launch++) {
    trial.launch(plan, launch * LAUNCH_MAX_STEPS, LAUNCH_MAX_STEPS, 1e-4f);
    if (launch > 0) check(plan_collect(plan, &record));
  }
  check(plan_collect(plan, &record));
  check(std::isfinite(record.loss[LAUNCH_MAX_STEPS - 1]), "the loss is not finite");
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - started;
  return taken.count() / (launches * LAUNCH_MAX_STEPS);
}

int main(int argc, char **argv) {
  check(argc >= 7, "usage: one_of_many NET INPUTS ROWS RANKS EXCHANGE PRECISION [WIRE [OCCUPIED]]");
  const int size = atoi(argv[4]), occupied = argc > 8 ? atoi(argv[8]) : 0;
  check(size > 0 && occupied >= 0, "RANKS or OCCUPIED is out of range");
  static Trial trial(argv[1], argv[2], atoi(argv[3]), DATA_ROWS, argv[6]);
  Allgathers allgathers;
  const communicator ranks = {&allgathers, start, wait_for, true, 0, size};
  plan_spec &spec = trial.spec;
  spec.bunch = spec.rows * size;
  spec.ranks = size > 1 ? &ranks : nullptr;
  spec.exchange = exchange_kind(choice(argv[5], {"allreduce", "", "factors", "sharded"}));
  spec.wire = dt_type(argc > 7 ? choice(argv[7], {"fp32", "bf16"}) : 0);
  backend_plan *plan = trial.make_plan();

  time_launches(trial, plan, 1);
  if (spec.exchange == EXCHANGE_FACTORS) fill_other_shares(allgathers, size);
  const int launches = std::max(2, int(5e4 / LAUNCH_MAX_STEPS / time_launches(trial, plan, 2)));
  if (occupied) occupy_sms(occupied);
  std::vector<double> times;
  for (int i = 0; i < TIMINGS; i++) times.push_back(time_launches(trial, plan, launches));
  release_sms();
  std::sort(times.begin(), times.end());

  size_t wire_bytes;
  check(plan_wire_bytes(plan, spec.exchange, &wire_bytes));
  printf("{\"device\": \"%s\", \"us_per_step\": %.1f, \"wire_bytes\": %zu}\n", trial.device->name,
         times[TIMINGS / 2], wire_bytes);
  plan_destroy(plan);
}
