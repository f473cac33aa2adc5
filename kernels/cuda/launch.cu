/* A launch: its orders go to the device, one graph runs its steps, and its record comes back. */
#include "kernels/cuda/plan.cuh"

#include <algorithm>

struct Votes {
  float value[LAUNCH_VOTES];
};

/* The orders travel as a kernel's argument, which needs no pinned buffer and no copy engine. */
static __global__ void __launch_bounds__(LAUNCH_MAX_STEPS)
    receive(const __grid_constant__ Orders sent, const __grid_constant__ Votes votes, Orders *orders,
            launch_record *record) {
  await_previous_kernel();
  const int k = threadIdx.x;
  orders->steps[k] = sent.steps[k];
  record->loss[k] = record->faults[k] = 0.f;
  if (k < LAUNCH_VOTES) record->votes[k] = votes.value[k];
  if (k > 0) return;
  orders->data = sent.data;
  record->compute_seconds = record->exposed_seconds = record->overlap_seconds = 0.f;
}

dt_status post_orders(Plan &plan, const Orders &orders, const float *votes) {
  Votes copied = {};
  if (votes) std::copy_n(votes, LAUNCH_VOTES, copied.value);
  return launch({plan.device, plan.main.stream, nullptr, false}, {1, LAUNCH_MAX_STEPS}, receive, orders,
                copied, plan.orders, plan.record);
}

static __device__ float seconds_between(unsigned long long from, unsigned long long to) {
  return to > from ? float(to - from) * 1e-9f : 0.f;
}

/* A block for each step sums its rows' losses, so that no step waits for that sum. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    fill_record(const float *row_losses, int rows, const Stamps *stamps, launch_record *record) {
  await_previous_kernel();
  float loss = 0.f;
  for (int row = threadIdx.x; row < rows; row += BLOCK_THREADS)
    loss += row_losses[size_t(blockIdx.x) * rows + row];
  loss = block_sum(loss);
  if (threadIdx.x == 0) record->loss[blockIdx.x] = loss;
  if (blockIdx.x > 0 || !stamps) return;

  const Stamps at = threadIdx.x < gridDim.x ? stamps[threadIdx.x] : Stamps{};
  const float compute = block_sum(seconds_between(at.start, at.backward_end));
  const float exposed = block_sum(seconds_between(at.backward_end, at.end));
  const float overlap = block_sum(seconds_between(at.first_bucket, at.backward_end));
  if (threadIdx.x == 0)
    record->compute_seconds = compute, record->exposed_seconds = exposed, record->overlap_seconds = overlap;
}

static dt_status enqueue_launch(Plan &plan, const Lane &lane, int count) {
  DT_TRY(enqueue_steps(plan, lane, count));
  return launch(lane, {unsigned(count), BLOCK_THREADS}, fill_record, plan.training.row_losses,
                plan.training.rows, plan.buckets.empty() ? nullptr : plan.stamps, plan.record);
}

/* Capture has a stream of its own, as other threads wait on events of the stream of steps meanwhile. */
static dt_status capture(Plan &plan, int count) {
  CUDA_TRY(cudaStreamBeginCapture(plan.capture, cudaStreamCaptureModeRelaxed));
  dt_status status = enqueue_launch(plan, {plan.device, plan.capture, plan.main.workspace}, count);
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(plan.capture, &graph);
  if (status == DT_OK) status = cuda_status(ended, "cudaStreamEndCapture");
  if (status == DT_OK)
    status = cuda_status(
        cudaGraphInstantiateWithFlags(&plan.graphs[count], graph, cudaGraphInstantiateFlagUseNodePriority),
        "cudaGraphInstantiate");
  if (graph) cudaGraphDestroy(graph);
  return status;
}

dt_status plan_launch(Plan *plan, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]) {
  Orders orders = {*data, {}};
  std::copy_n(steps, count, orders.steps);
  DT_TRY(post_orders(*plan, orders, votes));

  const cudaStream_t stream = plan->main.stream;
  if (count > 0 && (plan->buckets.empty() || plan->exchange.capturable)) {
    if (!plan->graphs[count]) DT_TRY(capture(*plan, count));
    CUDA_TRY(cudaGraphLaunch(plan->graphs[count], stream));
  } else if (count > 0) {
    DT_TRY(enqueue_launch(*plan, plan->main, count));
  }

  DT_TRY(sum_over_ranks(*plan, plan->record, sizeof(launch_record) / sizeof(float)));
  const long slot = plan->launches++ % LAUNCH_MAX_PENDING;
  CUDA_TRY(cudaMemcpyAsync(&plan->collected[slot], plan->record, sizeof(launch_record),
                           cudaMemcpyDeviceToHost, stream));
  CUDA_TRY(cudaEventRecord(plan->launch_ended[slot], stream));
  return DT_OK;
}

dt_status plan_collect(Plan *plan, launch_record *record) {
  const long slot = plan->collections++ % LAUNCH_MAX_PENDING;
  CUDA_TRY(cudaEventSynchronize(plan->launch_ended[slot]));
  *record = plan->collected[slot];
  return DT_OK;
}

dt_status sum_over_ranks(Plan &plan, void *floats, size_t count) {
  if (!plan.spec.exchange) return DT_OK;
  DT_TRY(plan.exchange.start(plan.exchange.context, floats, count, DT_F32,
                             reinterpret_cast<backend_stream *>(plan.main.stream)));
  return plan.exchange.finish(plan.exchange.context);
}
