/* The fast paths of Hopper, in bf16 and tf32: TMA loads and wgmma mainloops that end in the layer's epilogue.
 */
#pragma once

#include "kernels/cuda/plan.cuh"

extern const FastPath hopper_dense_path, hopper_stem_path, hopper_conv_path, hopper_gru_path;
