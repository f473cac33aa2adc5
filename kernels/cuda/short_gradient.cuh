/* A dense layer's gradient over few rows, in tf32 or bf16, on GPUs that hopper/ does not serve.
 *
 * Such a gradient is bound by the update's memory traffic, not by its product. So modest tensor-core code
 * that ends in the sink beats cuBLAS, whose result would be written and read again. */
#pragma once

#include "kernels/cuda/plan.cuh"

bool short_gradient_wins(const Plan &plan);

/* Hands the stage's sink the gradient of its weights and biases. */
dt_status short_gradient(const Work &work, int stage);
