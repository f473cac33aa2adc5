/* The bias gradient: db[channel] = the sum of dy over every row and pixel. */
#pragma once

#include "kernels/cuda/epilogue/update.cuh"

/* The floats of scratch that bias_gradient needs for this dy. */
size_t bias_scratch_floats(const Tensor &dy);

/* Hands the epilogue the gradient of all dy.channel_pitch biases, at epilogue.biases. */
dt_status bias_gradient(const Stream &stream, const Tensor &dy, float *scratch,
                        const UpdateEpilogue &epilogue);
