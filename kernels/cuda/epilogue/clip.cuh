/* Gradient clipping by the global norm (clip_grad_norm_), as a reduction in two passes. The first leaves
 * *partial norms*: the roots of sums of squares, which themselves might not fit a float. */
#pragma once

#include "kernels/cuda/epilogue/update.cuh"

enum { CLIP_BLOCKS = 512 };

/* CLIP_BLOCKS partial norms of stored gradients. */
dt_status clip_partial_norms(const Stream &stream, Array gradients, SpanTable spans, float *norms);

/* Those of a dense stage's gradient dy' x, which is never formed. Its squared norm is the sum of the
 * elementwise product of the two Gram matrices, x x' and dy dy', which are small where the rows are few. Both
 * tensors are bf16. A partial sum may be negative, and its root then keeps the sign. */
dt_status clip_gram_norms(const Stream &stream, const Tensor &x, const Tensor &dy, bool has_bias,
                          float *norms);
int clip_gram_norm_count(int rows);

/* Whether that is faster than to store the gradient of so many weights, and to read it twice. */
bool clip_grams_are_faster(int rows, const WeightLayout &place);

/* *scale = min(1, clip / (norm + 1e-6)), from `count` partial norms. */
dt_status clip_find_scale(const Stream &stream, const float *norms, int count, float clip, float *scale);
