/* Forward and backward for a large bunch, in large tiles whose sinks run beside the next tile's products. */
#pragma once

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/hopper/outputs.cuh"

/* For ForwardOutput and BackwardOutput in bf16. Sums are rounded to bf16 before the sink. */
template <class Tiling, class Output>
dt_status run_persistent(const Lane &lane, const Product &product, const Output &output);
