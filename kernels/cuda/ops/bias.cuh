/* A bias's gradient: the sum of its channel's errors over every row and pixel. */
#pragma once

#include "kernels/cuda/epilogue/update.cuh"

/* The floats of scratch that bias_gradient needs for these errors. */
size_t bias_scratch_floats(const Tensor &errors);

/* Hands the epilogue the gradient of all errors.channel_pitch biases, at epilogue.biases. */
dt_status bias_gradient(const Stream &stream, const Tensor &errors, float *scratch,
                        const UpdateEpilogue &epilogue);
