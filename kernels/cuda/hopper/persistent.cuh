/* Forward and backward for a large bunch, in large tiles whose epilogues run beside the next tile's products.
 */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/hopper/epilogue.cuh"

/* For ForwardOutput and BackwardOutput in bf16. Sums are rounded to bf16 before the epilogue. */
template <class Tiling, class Output>
dt_status run_persistent(const Stream &stream, const Gemm &gemm, const Output &output);
