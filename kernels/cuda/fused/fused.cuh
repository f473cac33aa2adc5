/* Fast paths for any GPU. Each fuses launch-bound or memory-bound work into one kernel. */
#pragma once

#include "kernels/cuda/plan.cuh"

/* A dense layer over few rows, whose wgrad ends in the update. */
extern const FastPath short_wgrad_path;

/* A narrow last layer, such as a classifier's: its forward, the loss and its dgrad. */
bool head_supports(const Plan &plan);
dt_status head_forward_and_dgrad(const Context &context);

/* A small convolutional net, whole. NULL unless it takes this one, and would win. */
std::unique_ptr<WholeStep> make_small_net(Plan &plan);

/* narrow_conv.cu: a sequence's convolutions of few channels, and transposed ones. */
extern const FastPath narrow_conv_path;
