/* im2col and col2im, for a convolution `n`. A *position* is an output pixel of some row, and its *patch* is
 * the input under its window, in the weights' own (y, x, channel) order. `images` are shaped like n->input.
 */
#pragma once

#include "kernels/cpu/executor.h"

static inline size_t output_pixels(const node *n) {
  return (size_t)n->stage.out.height * (size_t)n->stage.out.width;
}

/* Fills patches[positions][fan in] from a group's channels. */
void cpu_im2col(const node *n, const float *images, span positions, int group, float *patches);

/* The adjoint: adds the patches to the images. */
void cpu_col2im(const node *n, float *images, span positions, int group, const float *patches);
