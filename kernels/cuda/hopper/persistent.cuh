/* A persistent GEMM for forward and dgrad of a large bunch: a tile's epilogue overlaps the next tile's
 * mainloop. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/hopper/epilogue.cuh"

/* For ForwardOp and DgradOp in bf16. Accumulators are rounded to bf16 before the epilogue. */
template <class Tiling, class Op>
dt_status run_persistent(const Stream &stream, const Gemm &gemm, const Op &op);
