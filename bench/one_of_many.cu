/* Times the real multi-rank step on one GPU, as one of RANKS ranks whose collectives cost nothing.
 *
 *   one_of_many NET INPUTS ROWS RANKS allreduce|factors|sharded tf32|bf16 [WIRE [OCCUPIED]]
 *
 * ROWS is a rank's share of the bunch, and the optimiser is SGD with momentum. With RANKS 1 it is the plain
 * step. OCCUPIED SMs are held by a kernel that stands in for NCCL's. It prints one JSON object. */
#include "kernels/backend.h"

extern "C" {
#include "src/net/net.h"
}

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <map>
#include <random>
#include <string>
#include <vector>

enum { DATA_ROWS = 32768, TIMINGS = 7 };

static void check(bool is_well, const char *why) {
  if (is_well) return;
  fprintf(stderr, "one_of_many: %s\n", why);
  exit(EXIT_FAILURE);
}

static void check(dt_status status) { check(status == DT_OK, error_message()); }
static void check(cudaError_t error) { check(error == cudaSuccess, cudaGetErrorString(error)); }

static int choice(const char *word, std::vector<std::string> words) {
  const size_t index = std::find(words.begin(), words.end(), word) - words.begin();
  check(index < words.size(), "an argument is none of its choices; the source's first lines give them");
  return int(index);
}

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

static __global__ void occupy(volatile int *has_started, const volatile int *is_released) {
  has_started[blockIdx.x] = 1;
  while (!*is_released) __nanosleep(20000);
}

/* Returns the flag that releases them. */
static volatile int *occupy_sms(int count) {
  int *flags, shared_bytes;
  cudaStream_t stream;
  check(cudaMallocHost(&flags, (count + 1) * sizeof(int)));
  std::fill_n(flags, count + 1, 0);
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  check(cudaFuncSetAttribute(occupy, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  occupy<<<count, 1, shared_bytes, stream>>>(flags + 1, flags);
  check(cudaGetLastError());
  for (volatile int *flag = flags + 1; flag <= flags + count; flag += *flag) continue;
  return flags;
}

/* ---- The step ---- */

template <class Value>
static const Value *upload(const std::vector<Value> &values) {
  Value *memory;
  check(cudaMalloc(&memory, values.size() * sizeof(Value)));
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(Value), cudaMemcpyDefault));
  return memory;
}

static slab random_rows(int inputs, int outputs) {
  std::minstd_rand random;
  auto uniform = [&](size_t count) {
    std::vector<float> values(count);
    for (float &value : values) value = float(random()) / float(random.max());
    return values;
  };
  std::vector<row_descriptor> rows;
  for (int row = 0; row < DATA_ROWS; row++) rows.push_back({row, row, row, row});
  std::shuffle(rows.begin(), rows.end(), random);
  return {upload(uniform(size_t(DATA_ROWS) * inputs)), upload(uniform(size_t(DATA_ROWS) * outputs)),
          upload(rows), DT_F32, DT_F32};
}

/* Microseconds a step, over so many full launches. */
static double time_launches(backend_plan *plan, const plan_spec &spec, const slab &data, int launches) {
  const auto started = std::chrono::steady_clock::now();
  const float votes[LAUNCH_VOTES] = {};
  launch_record record;
  for (int launch = 0; launch < launches; launch++) {
    step_args steps[LAUNCH_MAX_STEPS];
    for (int i = 0, step = launch * LAUNCH_MAX_STEPS; i < LAUNCH_MAX_STEPS; i++, step++)
      steps[i] = {step % (DATA_ROWS / spec.rows) * spec.rows,
                  spec.rows,
                  0,
                  uint32_t(step),
                  1.f / spec.bunch,
                  1e-4f,
                  0.9f};
    check(plan_launch(plan, &data, steps, LAUNCH_MAX_STEPS, votes));
    if (launch > 0) check(plan_collect(plan, &record));
  }
  check(plan_collect(plan, &record));
  check(std::isfinite(record.loss[LAUNCH_MAX_STEPS - 1]), "the loss is not finite");
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - started;
  return taken.count() / (launches * LAUNCH_MAX_STEPS);
}

int main(int argc, char **argv) {
  check(argc >= 7, "usage: one_of_many NET INPUTS ROWS RANKS EXCHANGE PRECISION [WIRE [OCCUPIED]]");
  const int inputs = atoi(argv[2]), rows = atoi(argv[3]), size = atoi(argv[4]),
            occupied = argc > 8 ? atoi(argv[8]) : 0;
  check(rows > 0 && rows <= DATA_ROWS && size > 0 && occupied >= 0,
        "ROWS, RANKS or OCCUPIED is out of range");
  static net model;
  static net_stages lowered;
  check(net_parse(argv[1], &model));
  check(net_infer_shapes(&model, {inputs, 1, 1}));
  net_lower(&model, &lowered);

  Allgathers allgathers;
  const communicator ranks = {&allgathers, start, wait_for, true, 0, size};
  plan_spec spec = {lowered.stages, lowered.count, model.table, model.table_count};
  spec.gather.frame_width = inputs, spec.gather.context = 1, spec.gather.dropout = lowered.input_dropout;
  spec.loss = LOSS_SSE;
  spec.optimizer.has_momentum = true;
  spec.rows = rows, spec.bunch = rows * size;
  spec.ranks = size > 1 ? &ranks : nullptr;
  spec.exchange = exchange_kind(choice(argv[5], {"allreduce", "", "factors", "sharded"}));
  spec.precision = precision(choice(argv[6], {"fp32", "tf32", "bf16"}));
  spec.wire = dt_type(argc > 7 ? choice(argv[7], {"fp32", "bf16"}) : 0);

  const backend *cuda;
  backend_device *device;
  backend_plan *plan;
  std::vector<float> weights(model.parameters);
  net_initialize(&model, 1, 1, 0, weights.data());
  check(backend_cuda(&cuda));
  check(cuda->device_open(0, 1, &device));
  check(plan_create(device, &spec, &plan));
  check(plan_import(plan, PART_WEIGHTS, weights.data()));
  const slab data = random_rows(inputs, model.outputs);

  time_launches(plan, spec, data, 1);
  if (spec.exchange == EXCHANGE_FACTORS) fill_other_shares(allgathers, size);
  const int launches = std::max(2, int(5e4 / LAUNCH_MAX_STEPS / time_launches(plan, spec, data, 2)));
  volatile int *is_released = occupied ? occupy_sms(occupied) : nullptr;
  std::vector<double> times;
  for (int i = 0; i < TIMINGS; i++) times.push_back(time_launches(plan, spec, data, launches));
  if (is_released) *is_released = 1;
  std::sort(times.begin(), times.end());

  size_t wire_bytes;
  check(plan_wire_bytes(plan, spec.exchange, &wire_bytes));
  printf("{\"device\": \"%s\", \"us_per_step\": %.1f, \"wire_bytes\": %zu}\n", device->name,
         times[TIMINGS / 2], wire_bytes);
  plan_destroy(plan);
  cuda->device_close(device);
}
