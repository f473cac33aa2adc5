/* A dense layer's forward, dgrad and wgrad GEMMs on Hopper, in bf16 or tf32, each with a fused epilogue.
 * Dimensions other than the bunch's rows are multiples of VEC. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/epilogue/activation.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/hopper/ptx.cuh"

/* y = x W^T: B, the weights, is transposed. */
dt_status hopper_forward(const Stream &stream, const Gemm &gemm, const ForwardEpilogue &epilogue);

/* dx = dy W: neither operand is transposed. */
dt_status hopper_dgrad(const Stream &stream, const Gemm &gemm, const BackwardEpilogue &epilogue);

/* dW = dy^T x. In bf16, A is dy, read transposed; in tf32 it is a transposed copy. The result is the gradient
 * of the [m][n] weights that start at split_k.first; the epilogue gets that of the m biases too. `split_k`
 * has choose_tiles' global_splits, and needs no memory if that is 1. */
dt_status hopper_wgrad(const Stream &stream, const Gemm &gemm, const SplitK &split_k,
                       const UpdateEpilogue &epilogue);
