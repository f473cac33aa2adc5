/* The unfused optimiser step. */
#include "kernels/cuda/epilogue/update.cuh"

/* Without spans, the blocks follow each other from `first`. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    update_kernel(Array gradients, size_t first, const ParameterSpan *spans, UpdateEpilogue epilogue) {
  size_t at = first + item_index() * VEC;
  if (spans) { /* no kernel writes them */
    const ParameterSpan span = spans[blockIdx.x];
    at = span.first + threadIdx.x * VEC, epilogue.biases = span.biases, epilogue.end = span.end;
  }
  await_previous_kernel();
  if (at >= epilogue.end) return;
  const UpdateEpilogue::Fetched old = epilogue.fetch(at);
  epilogue.store(at, gradients.load(at), old);
}

dt_status update_matrix(const Stream &stream, Array gradients, const WeightLayout &place,
                        UpdateEpilogue epilogue) {
  epilogue.end = place.biases;
  return launch(stream, grid_over((place.biases - place.weights) / VEC), update_kernel, gradients,
                place.weights, nullptr, epilogue);
}

dt_status update_spans(const Stream &stream, Array gradients, SpanTable spans,
                       const UpdateEpilogue &epilogue) {
  return launch(stream, {unsigned(spans.count), BLOCK_THREADS}, update_kernel, gradients, 0, spans.each,
                epilogue);
}
