/* A dense layer's three products on Hopper, in bf16 or tf32, each fused with its epilogue. Dimensions other
 * than the rows of the bunch are multiples of VEC. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/epilogue/activation.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/hopper/ptx.cuh"

/* Describes a stored matrix to the copy engine, which reads it in boxes (ptx.cuh). */
dt_status map_matrix(CUtensorMap *map, const Matrix &matrix, int rows, int columns, int box_lines = BOX);

/* b, the weights, is transposed. */
dt_status hopper_forward(const Stream &stream, const Gemm &gemm, const ForwardEpilogue &epilogue);

/* Neither operand is transposed. */
dt_status hopper_dgrad(const Stream &stream, const Gemm &gemm, const BackwardEpilogue &epilogue);

/* In bf16, a is the errors, read transposed. In tf32 it is their transposed copy. The result is the gradient
 * of the [m][n] weights that start at parts.first; the epilogue gets that of the m biases too. `parts` has
 * choose_tiles' count, and needs no memory for one. */
dt_status hopper_wgrad(const Stream &stream, const Gemm &gemm, const SplitK &parts,
                       const UpdateEpilogue &epilogue);
