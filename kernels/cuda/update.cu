#include "kernels/cuda/update.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    update(Array gradients, size_t first, size_t end, const float *factor, GradientSink sink) {
  await_previous_kernel();
  const size_t at = first + item_index() * OCTET;
  if (at >= end) return;
  const GradientSink::Fetched old = sink.fetch(at);
  Octet gradient = gradients.load(at);
  if (factor) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) gradient[i] *= *factor;
  }
  sink.put(at, gradient, old);
}

dt_status update_range(const Lane &lane, Array gradients, size_t first, size_t end, const float *factor,
                       const GradientSink &sink) {
  return launch(lane, grid_over((end - first) / OCTET), update, gradients, first, end, factor, sink);
}

/* Squares are summed in double: a gradient that needs clipping may overflow a float when squared. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    part_norms(Array gradients, size_t count, float *parts) {
  await_previous_kernel();
  double sum = 0.;
  for (size_t at = item_index() * OCTET; at < count; at += size_t(CLIP_PARTS) * BLOCK_THREADS * OCTET) {
    const Octet gradient = gradients.load(at);
#pragma unroll
    for (int i = 0; i < OCTET; i++) sum += double(gradient[i]) * gradient[i];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = float(sqrt(sum));
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    factor_from_parts(const float *parts, float clip, float *factor) {
  await_previous_kernel();
  double sum = 0.;
  for (int part = threadIdx.x; part < CLIP_PARTS; part += BLOCK_THREADS)
    sum += double(parts[part]) * parts[part];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *factor = float(fmin(1., clip / (sqrt(sum) + 1e-6)));
}

dt_status clip_factor(const Lane &lane, Array gradients, size_t count, float clip, float *parts,
                      float *factor) {
  DT_TRY(launch(lane, {CLIP_PARTS, BLOCK_THREADS}, part_norms, gradients, count, parts));
  return launch(lane, {1, BLOCK_THREADS}, factor_from_parts, parts, clip, factor);
}
