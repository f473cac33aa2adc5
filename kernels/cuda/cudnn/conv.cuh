/* Convolutions by cuDNN, where its module loads and dtrain's own kernels are not the faster. */
#pragma once

#include "kernels/cuda/plan.cuh"

/* Whether cuDNN takes a convolution of few channels. It needs the filter's taps padded like the pixels. */
bool cudnn_takes_thin(const plan_spec &spec, const stage &s);

/* A layer that runs some passes of a convolution by cuDNN, and the others by make_own's. NULL if it would run
 * none. */
std::unique_ptr<Layer> make_cudnn_conv(Plan &plan, int stage, LayerMaker *make_own, bool own_is_implicit);
