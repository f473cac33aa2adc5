#include "kernels/cuda/parts.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    sum_parts(Parts parts, int octets, GradientSink sink) {
  await_previous_kernel();
  parts.sum(blockIdx.x * octets * OCTET, octets, sink);
}

dt_status parts_sum(const Lane &lane, const Parts &parts, const GradientSink &sink) {
  return launch(lane, parts.grid(), sum_parts, parts, parts.octets_per_block(), sink);
}
