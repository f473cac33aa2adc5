/* Convolutions in bf16 or tf32 on Hopper's tensor cores, as products whose columns (columns.cuh) are never
 * stored.
 *
 * The pixels of all rows are numbered through. A run of them reaches a run of whole lines in the other image,
 * its *patch*, which is copied to shared memory once, 128 bytes of each pixel at a time. Every lane names its
 * own line of a matrix to ldmatrix, so the operand for each tap is read from the patch in place. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/activation.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"

#include <string>

/* Whether forward and backward can run: the window is at most 15 cells a side and its patches fit in
 * shared memory. Neither image may have 2^30 pixels over `rows` rows. */
bool implicit_fits(const Device &device, const Sweep &sweep, int rows);

/* For plan_describe: a tile's pixels by its channels, such as "256x128". */
std::string implicit_tiles(const Device &device, const Sweep &sweep, const Tensor &source,
                           const Tensor &target, bool backward);

/* `weights` has a row for each of the output's channel_pitch, and the input's channel_pitch for each tap. For
 * backward in tf32 it is stored transposed. */
dt_status implicit_forward(const Stream &stream, const Sweep &sweep, const Tensor &images,
                           const Matrix &weights, const ForwardEpilogue &epilogue);
dt_status implicit_dgrad(const Stream &stream, const Sweep &sweep, const Tensor &errors,
                         const Matrix &weights, const BackwardEpilogue &epilogue);

/* Whether the gradient can run too. */
bool implicit_wgrad_fits(const Device &device, const Sweep &sweep, const Tensor &images);

/* How implicit_wgrad cuts its work: the pixels into parts, and the weights into strips for each warp. */
struct GradientCut {
  int parts, strips;
};
GradientCut implicit_wgrad_cut(const Device &device, const Sweep &sweep, const Tensor &images,
                               int out_channels);

/* Writes the gradient of the weights and the biases after them, in the cut's parts. `errors` has a row for
 * each pixel and `out_channels` columns. In tf32 it is stored transposed. */
dt_status implicit_wgrad(const Stream &stream, const Sweep &sweep, const Tensor &images, const Matrix &errors,
                         int out_channels, int strips, const SplitK &parts);
