/* The unfused optimiser step, and gradient clipping by the global norm (clip_grad_norm_) as a two-pass
 * reduction. */
#include "kernels/cuda/epilogue/update.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    update_kernel(Array gradients, size_t first, size_t end, const float *scale, UpdateEpilogue epilogue) {
  await_previous_kernel();
  const size_t at = first + item_index() * VEC;
  if (at >= end) return;
  const UpdateEpilogue::Fetched old = epilogue.fetch(at);
  Vec8 gradient = gradients.load(at);
  if (scale) {
#pragma unroll
    for (int i = 0; i < VEC; i++) gradient[i] *= *scale;
  }
  epilogue.store(at, gradient, old);
}

dt_status update_range(const Stream &stream, Array gradients, size_t first, size_t end, const float *scale,
                       const UpdateEpilogue &epilogue) {
  return launch(stream, grid_over((end - first) / VEC), update_kernel, gradients, first, end, scale,
                epilogue);
}

/* Squares are summed in double: a gradient that needs clipping may overflow a float when squared. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    partial_norms_kernel(Array gradients, size_t count, float *norms) {
  await_previous_kernel();
  double sum = 0.;
  for (size_t at = item_index() * VEC; at < count; at += size_t(CLIP_BLOCKS) * BLOCK_THREADS * VEC) {
    const Vec8 gradient = gradients.load(at);
#pragma unroll
    for (int i = 0; i < VEC; i++) sum += double(gradient[i]) * gradient[i];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) norms[blockIdx.x] = float(sqrt(sum));
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    clip_scale_kernel(const float *norms, int count, float clip, float *scale) {
  await_previous_kernel();
  double sum = 0.;
  for (int i = threadIdx.x; i < count; i += BLOCK_THREADS) sum += double(norms[i]) * norms[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *scale = float(fmin(1., clip / (sqrt(sum) + 1e-6)));
}

dt_status clip_partial_norms(const Stream &stream, Array gradients, size_t count, float *norms) {
  return launch(stream, {CLIP_BLOCKS, BLOCK_THREADS}, partial_norms_kernel, gradients, count, norms);
}

dt_status clip_find_scale(const Stream &stream, const float *norms, int count, float clip, float *scale) {
  return launch(stream, {1, BLOCK_THREADS}, clip_scale_kernel, norms, count, clip, scale);
}
