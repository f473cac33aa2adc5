/* The loss kernels (formulas in kernels/loss.h): loss and gradient in one pass for training, loss and argmax
 * for evaluation. Both reduce by warp shuffles, in a fixed order. */
#include "kernels/cuda/ops/loss.cuh"

#include <algorithm>

enum { ROWS_PER_BLOCK = 4, MAX_WARPS = 16 };

static Grid warp_per_row(int rows) {
  return {unsigned(divide_up<int>(rows, ROWS_PER_BLOCK)), 32 * ROWS_PER_BLOCK};
}

static __device__ int row_of_warp() { return blockIdx.x * ROWS_PER_BLOCK + threadIdx.x / 32; }

static __device__ float *floats_of(const Tensor &tensor, int row) {
  return static_cast<float *>(tensor.data) + size_t(row) * tensor.pitch();
}

/* A block for each 32 outputs, whose warps take the rows in turn. */
static __global__ void __launch_bounds__(32 * MAX_WARPS)
    sum_outputs_kernel(Loss loss, Tensor z, Tensor targets, const step_args *step, float *sums) {
  __shared__ float partials[MAX_WARPS][32];
  await_previous_kernel();
  const int j = blockIdx.x * 32 + threadIdx.x, rows = step->rows;
  float sum = 0.f;
  for (int row = threadIdx.y; row < rows && j < loss.outputs; row += MAX_WARPS)
    sum += loss.of_output(loss.common(), floats_of(z, row)[j], floats_of(targets, row)[j]).loss;
  partials[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || j >= loss.outputs) return;
  for (int warp = 1; warp < MAX_WARPS; warp++) sum += partials[warp][threadIdx.x];
  sums[j] = sum;
  if (j == 0) sums[loss.outputs] = float(rows);
}

dt_status loss_sum_outputs(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                           const step_args *step, float *sums) {
  return launch(stream, {unsigned(divide_up(loss.outputs, 32)), dim3(32, MAX_WARPS)}, sum_outputs_kernel,
                loss, z, targets, step, sums);
}

/* blockDim.x threads for each of blockDim.y rows. All of the block's teams reduce together. */
struct BlockTeam {
  __device__ int rank() const { return threadIdx.x; }
  __device__ int size() const { return blockDim.x; }
  __device__ float sum(float value) const {
    return size() == 32 ? warp_sum(value) : warp_sum(of_warps(warp_sum(value), 0.f));
  }
  __device__ float largest(float value) const {
    value = WarpTeam().largest(value);
    return size() == 32 ? value : WarpTeam().largest(of_warps(value, -CUDART_INF_F));
  }

private:
  /* Gives lane l the value of the team's warp l, or `none`. */
  __device__ float of_warps(float value, float none) const {
    __shared__ float values[MAX_WARPS];
    const unsigned warps = blockDim.x / 32, lane = threadIdx.x % 32;
    __syncthreads(); /* an earlier call may still be reading */
    if (lane == 0) values[threadIdx.y * warps + threadIdx.x / 32] = value;
    __syncthreads();
    return lane < warps ? values[threadIdx.y * warps + lane] : none;
  }
};

/* A team past the last row repeats that, and stores nothing. */
static __global__ void __launch_bounds__(32 * MAX_WARPS, 2)
    loss_backward_kernel(Loss loss, Tensor z, Tensor targets, const step_args *step, const float *output_sums,
                         Tensor dy, float *row_losses) {
  const int wanted = blockIdx.x * blockDim.y + threadIdx.y, row = min(wanted, z.rows - 1);
  if (threadIdx.x == 0) prefetch_to_l2(floats_of(targets, row), targets.pitch() * sizeof(float));
  await_previous_kernel();
  const bool live = row < step->rows;
  const float weight = step->row_weight;
  const Array own_dy = dy.from(dy.index({row, 0, 0}));
  auto emit = [&](int j, float dz) {
    if (loss.kind == LOSS_LIKELIHOOD)
      dz *= loss_likelihood_factor(loss.exponent, output_sums[j], output_sums[loss.outputs]);
    if (row == wanted) own_dy.store_one(j, live ? dz * weight : 0.f);
  };
  const float value = loss.of_usual_row<4>(floats_of(z, row), floats_of(targets, row), emit, BlockTeam());
  if (threadIdx.x == 0 && row == wanted) row_losses[row] = live ? value : 0.f;
}

/* Few rows get a thread for each output, as they are latency-bound. Many fill the GPU with fewer, and share
 * blocks, whose scheduling would take longer than their work. But long rows get more, so that those in flight
 * stay in L2 from one pass to the next. */
dt_status loss_backward(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                        const step_args *step, const float *output_sums, const Tensor &dy,
                        float *row_losses) {
  const int sm_count = stream.device->sm_count;
  const int warps =
      std::min({divide_up(loss.outputs, 32), std::max(divide_up(loss.outputs, 512), 32 * sm_count / z.rows),
                int(MAX_WARPS)});
  const int rows = std::max(1, std::min(z.rows / (4 * sm_count), MAX_WARPS / 2 / warps));
  return launch(stream, {unsigned(divide_up(z.rows, rows)), dim3(32 * warps, rows)}, loss_backward_kernel,
                loss, z, targets, step, output_sums, dy, row_losses);
}

static __global__ void loss_evaluate_kernel(Loss loss, Tensor z, Tensor targets, float *row_losses,
                                            int32_t *guesses) {
  await_previous_kernel();
  const int row = row_of_warp(), lane = threadIdx.x % 32;
  if (row >= z.rows) return;
  float *outputs = floats_of(z, row);
  loss.weight_of_0 = loss.weight_of_1 = 1.f;
  const float value =
      targets.data ? loss.of_usual_row<4>(outputs, floats_of(targets, row), [](int, float) {}) : 0.f;

  float largest = -CUDART_INF_F;
  int guess = 0;
  for (int j = lane; j < loss.outputs; j += 32) {
    const float y = outputs[j] = activation_value(loss.last, outputs[j]);
    if (y > largest) largest = y, guess = j;
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    const float other = __shfl_xor_sync(~0u, largest, distance);
    const int other_guess = __shfl_xor_sync(~0u, guess, distance);
    if (other > largest || (other == largest && other_guess < guess)) largest = other, guess = other_guess;
  }
  if (lane != 0) return;
  if (row_losses) row_losses[row] = value;
  guesses[row] = loss.outputs == 1 ? largest > 0.5f : guess;
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    add_to_tally(int rows, const float *row_losses, const int32_t *guesses, const int32_t *labels,
                 Tally *tally) {
  await_previous_kernel();
  double loss = 0.;
  int wrong = 0;
  for (int row = threadIdx.x; row < rows; row += BLOCK_THREADS) {
    loss += row_losses[row];
    wrong += labels && labels[row] >= 0 && labels[row] != guesses[row];
  }
  loss = block_sum(loss);
  wrong = block_sum(wrong);
  if (threadIdx.x == 0) *tally = {tally->loss + loss, tally->wrong + wrong};
}

dt_status loss_evaluate(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                        float *row_losses, int32_t *guesses) {
  return launch(stream, warp_per_row(z.rows), loss_evaluate_kernel, loss, z, targets, row_losses, guesses);
}

dt_status loss_tally(const Stream &stream, int rows, const float *row_losses, const int32_t *guesses,
                     const int32_t *labels, Tally *tally) {
  return launch(stream, {1, BLOCK_THREADS}, add_to_tally, rows, row_losses, guesses, labels, tally);
}
