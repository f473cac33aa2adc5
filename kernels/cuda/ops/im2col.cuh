/* im2col and col2im (PyTorch's unfold and fold). The im2col matrix, `columns`, is a tensor with a pixel for
 * each output pixel of a convolution, whose channels are that pixel's window, laid out like a row of the
 * weights. The convolution is then a GEMM of the two. */
#pragma once

#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/activation.cuh"

/* The im2col matrix of `rows` rows of a convolution, without memory. */
inline Tensor columns_of(const stage &s, const WeightLayout &place, dt_type type, int rows) {
  return {{nullptr, type}, rows, s.out.height * s.out.width, place.pitch, place.pitch};
}

/* Fills `columns` from as many images, a tap every `tap_pitch` values. */
dt_status im2col(const Stream &stream, const WindowGeometry &geometry, int tap_pitch, const Tensor &images,
                 const Tensor &columns);

/* The adjoint: hands the epilogue, from its row `first_row` on, the sum of each value's places in `columns`,
 * whose taps are as wide as the epilogue's pixels. */
dt_status col2im(const Stream &stream, const WindowGeometry &geometry, const Tensor &columns, int first_row,
                 const BackwardEpilogue &epilogue);
