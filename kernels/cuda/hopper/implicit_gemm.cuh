/* Implicit GEMM convolutions on Hopper, in bf16 or tf32: the im2col matrix is never materialised.
 *
 * Pixels are numbered through all rows (N H W). A tile of consecutive target pixels reads a range of whole
 * image lines in the source, its *patch* (the input tile with its halo), which TMA loads into shared memory
 * once, 128 bytes of channels at a time. ldmatrix takes a row address from each lane, so each filter tap's A
 * operand is gathered from the patch in place. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/activation.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"

#include <string>

/* Whether forward and dgrad can run: the filter is at most 15x15 and its patches fit in shared memory.
 * Neither image may have 2^30 pixels over `rows` rows. */
bool implicit_fits(const Device &device, const WindowGeometry &geometry, int rows);

/* For plan_describe: a tile's pixels by its channels, such as "256x128". */
std::string implicit_tiles(const Device &device, const WindowGeometry &geometry, const Tensor &source,
                           const Tensor &target, bool dgrad);

/* `weights` is KRSC: [output channel_pitch][taps][input channel_pitch]. For dgrad in tf32 it is stored
 * transposed. */
dt_status implicit_forward(const Stream &stream, const WindowGeometry &geometry, const Tensor &x,
                           const Matrix &weights, const ForwardEpilogue &epilogue);
dt_status implicit_dgrad(const Stream &stream, const WindowGeometry &geometry, const Tensor &dy,
                         const Matrix &weights, const BackwardEpilogue &epilogue);

/* Whether wgrad can run too. */
bool implicit_wgrad_fits(const Device &device, const WindowGeometry &geometry, const Tensor &x);

/* implicit_wgrad's split-K count (K is the pixels), and its 16x64 tiles for each warp. */
struct WgradTiling {
  int splits, warp_tiles;
};
WgradTiling implicit_wgrad_tiling(const Device &device, const WindowGeometry &geometry, const Tensor &x,
                                  int out_channels);

/* Writes split-K partials of the weight gradient, each followed by the bias gradient. `dy` is
 * [pixels][out_channels]. In tf32 it is stored transposed. */
dt_status implicit_wgrad(const Stream &stream, const WindowGeometry &geometry, const Tensor &x,
                         const Matrix &dy, int out_channels, int warp_tiles, const SplitK &split_k);
