/* Convolutions in bf16 on Hopper's tensor cores, as products whose columns (columns.cuh) are never stored.
 *
 * The pixels of all rows are numbered through. A run of them reaches a run of whole lines in the other image,
 * its *patch*, which is copied to shared memory once, 64 channels at a time. Every lane names its own line of
 * a matrix to ldmatrix, so the operand for each tap is read from the patch in place. */
#pragma once

#include "kernels/cuda/image/parts.cuh"
#include "kernels/cuda/image/window.cuh"
#include "kernels/cuda/pointwise.cuh"

/* Whether the three products below can run: the window is at most 15 cells a side and its patches fit in
 * shared memory. Neither image may have 2^30 pixels over `rows` rows. */
bool implicit_fits(const Device &device, const Sweep &sweep, int rows);

/* `weights` has a row for each of the output's channel_pitch, and the input's channel_pitch for each tap. */
dt_status implicit_forward(const Lane &lane, const Sweep &sweep, const Tensor &images, Array weights,
                           const Activate &sink);
dt_status implicit_backward(const Lane &lane, const Sweep &sweep, const Tensor &errors, Array weights,
                            const Backpropagate &sink);

/* Into how many parts implicit_gradient should cut the pixels. */
int implicit_gradient_parts(const Device &device, const Sweep &sweep, const Tensor &images,
                            const Tensor &errors);

/* Writes the gradient of the weights and the biases after them, in parts. */
dt_status implicit_gradient(const Lane &lane, const Sweep &sweep, const Tensor &images, const Tensor &errors,
                            const Parts &parts);
