/* The general path: a layer for every stage, which takes any shape in any precision on any GPU. */
#pragma once

#include "kernels/cuda/plan.cuh"

std::unique_ptr<Layer> make_dense(Plan &plan, int stage);
std::unique_ptr<Layer> make_conv(Plan &plan, int stage); /* transposed ones too */
std::unique_ptr<Layer> make_gru(Plan &plan, int stage);
std::unique_ptr<Layer> make_history(Plan &plan, int stage);
std::unique_ptr<Layer> make_grouped_conv(Plan &plan, int stage);
std::unique_ptr<Layer> make_layernorm(Plan &plan, int stage);
std::unique_ptr<Layer> make_lrn(Plan &plan, int stage);
std::unique_ptr<Layer> make_pool(Plan &plan, int stage);
std::unique_ptr<Layer> make_copy(Plan &plan, int stage);
std::unique_ptr<Layer> make_add(Plan &plan, int stage);
std::unique_ptr<Layer> make_batchnorm(Plan &plan, int stage);

/* Whether the stage is a batchnorm whose forward does that of the STAGE_ADD after it too. */
bool batchnorm_takes_add(const Plan &plan, int stage);

/* Refuses a convolution that make_conv's kernels could not index. */
dt_status conv_check_size(const stage &s);

/* An average over a whole image, summed by a block. */
extern const FastPath global_average_path;
/* Any pool whose choice of a cell fits in a byte. */
extern const FastPath narrow_pool_path;
