/* A launch: its arguments go to the device, one CUDA graph runs its steps, and its record comes back. */
#include "kernels/cuda/runtime/exchange.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

#include <algorithm>

struct Votes {
  float value[LAUNCH_VOTES];
};

/* They travel as a kernel's argument, which needs no pinned buffer and no copy engine. */
static __global__ void __launch_bounds__(LAUNCH_MAX_STEPS)
    upload_args_kernel(const __grid_constant__ LaunchArgs sent, const __grid_constant__ Votes votes,
                       LaunchArgs *args, launch_record *record) {
  await_previous_kernel();
  const int k = threadIdx.x;
  args->steps[k] = sent.steps[k];
  record->loss[k] = record->faults[k] = 0.f;
  if (k < LAUNCH_VOTES) record->votes[k] = votes.value[k];
  if (k > 0) return;
  args->data = sent.data;
  record->compute_seconds = record->exposed_seconds = record->overlap_seconds = 0.f;
}

dt_status upload_args(Plan &plan, const LaunchArgs &args, const float *votes) {
  Votes copied = {};
  if (votes) std::copy_n(votes, LAUNCH_VOTES, copied.value);
  return launch(plan.main.without_overlap(), {1, LAUNCH_MAX_STEPS}, upload_args_kernel, args, copied,
                plan.args, plan.record);
}

static __device__ float seconds_between(unsigned long long from, unsigned long long to) {
  return to > from ? float(to - from) * 1e-9f : 0.f;
}

/* A block for each step sums its rows' losses, so that no step waits for that sum. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    fill_record_kernel(const float *row_losses, int rows, const Timestamps *timestamps,
                       launch_record *record) {
  await_previous_kernel();
  float loss = 0.f;
  for (int row = threadIdx.x; row < rows; row += BLOCK_THREADS)
    loss += row_losses[size_t(blockIdx.x) * rows + row];
  loss = block_sum(loss);
  if (threadIdx.x == 0) record->loss[blockIdx.x] = loss;
  if (item_index() > 0 || !timestamps) return;

  const Timestamps at = *timestamps;
  record->compute_seconds = gridDim.x * seconds_between(at.start, at.backward_end);
  record->exposed_seconds = gridDim.x * seconds_between(at.backward_end, at.end);
  record->overlap_seconds = gridDim.x * seconds_between(at.first_bucket, at.backward_end);
}

/* To pinned memory. A copy engine would hold up the next launch for longer. */
static __global__ void send_record_kernel(const float *record, float *collected) {
  await_previous_kernel();
  collected[threadIdx.x] = record[threadIdx.x];
}

static dt_status enqueue_launch(Plan &plan, const Stream &stream, int count) {
  DT_TRY(enqueue_steps(plan, stream, count));
  return launch(plan.exchanges() ? stream.without_overlap() : stream, {unsigned(count), BLOCK_THREADS},
                fill_record_kernel, plan.training.row_losses, plan.training.frames,
                plan.exchanges() ? plan.timestamps : nullptr, plan.record);
}

/* Capture has a stream of its own, as other threads wait on events of the stream of steps meanwhile. */
static dt_status capture(Plan &plan, int count) {
  CUDA_TRY(cudaStreamBeginCapture(plan.capture, cudaStreamCaptureModeRelaxed));
  Stream stream = plan.main;
  stream.handle = plan.capture;
  dt_status status = enqueue_launch(plan, stream, count);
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

dt_status cuda_launch(Plan *plan, int slot, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]) {
  LaunchArgs args = {*data, {}};
  std::copy_n(steps, count, args.steps);
  DT_TRY(upload_args(*plan, args, votes));

  const cudaStream_t stream = plan->main.handle;
  if (count > 0 && (!plan->exchanges() || plan->spec.ranks->capturable)) {
    if (!plan->graphs[count]) DT_TRY(capture(*plan, count));
    CUDA_TRY(cudaGraphLaunch(plan->graphs[count], stream));
  } else if (count > 0) {
    DT_TRY(enqueue_launch(*plan, plan->main, count));
  }

  const unsigned floats = sizeof(launch_record) / sizeof(float);
  DT_TRY(run_collective(*plan, COLLECTIVE_ALLREDUCE, plan->record, floats));
  DT_TRY(launch(plan->main.without_overlap(), {1, floats}, send_record_kernel,
                reinterpret_cast<const float *>(plan->record),
                reinterpret_cast<float *>(&plan->collected[slot])));
  CUDA_TRY(cudaEventRecord(plan->launch_ended[slot], stream));
  return DT_OK;
}

dt_status cuda_collect(Plan *plan, int slot, launch_record *record) {
  CUDA_TRY(cudaEventSynchronize(plan->launch_ended[slot]));
  *record = plan->collected[slot];
  return DT_OK;
}
