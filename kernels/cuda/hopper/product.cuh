/* A dense layer's three products on Hopper, in bf16 or tf32, each fused with its sink. Dimensions other than
 * the rows of the bunch are multiples of OCTET. */
#pragma once

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/hopper/ptx.cuh"
#include "kernels/cuda/parts.cuh"
#include "kernels/cuda/pointwise.cuh"

/* Describes a stored matrix to the copy engine, which reads it in boxes (ptx.cuh). */
dt_status map_matrix(CUtensorMap *map, const Matrix &matrix, int rows, int columns, int box_lines = BOX);

/* b, the weights, is transposed. */
dt_status hopper_forward(const Lane &lane, const Product &product, const Activate &sink);

/* Neither operand is transposed. */
dt_status hopper_backward(const Lane &lane, const Product &product, const Backpropagate &sink);

/* In bf16, a is the errors, read transposed. In tf32 it is their transposed copy. The result is the gradient
 * of the [m][n] weights that start at parts.first; the sink gets that of the m biases too. `parts` has
 * choose_tiles' count, and needs no memory for one. */
dt_status hopper_gradient(const Lane &lane, const Product &product, const Parts &parts,
                          const GradientSink &sink);
