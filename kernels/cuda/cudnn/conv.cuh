/* Convolutions by cuDNN, where its module loads and dtrain's own kernels are not the faster. */
#pragma once

#include "kernels/cuda/plan.cuh"

/* A layer that runs some passes of a convolution by cuDNN, and the others by make_own's. NULL if it would run
 * none. */
std::unique_ptr<Layer> make_cudnn_conv(Plan &plan, int stage, LayerMaker *make_own, bool own_is_implicit);
