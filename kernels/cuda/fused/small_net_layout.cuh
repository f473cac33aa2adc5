/* The shared memory of small_net_kernel.cuh, worked out for a plan. */
#pragma once

#include "kernels/cuda/fused/small_net_kernel.cuh"
#include "kernels/cuda/plan.cuh"

struct SmallLayout {
  SmallNet net; /* without its pointers and partials */
  std::vector<int> constants;
  size_t tile_steps; /* over a row's GEMMs: a measure of its work */
};

/* For a plan that small_net.cu supports. */
SmallLayout small_net_lay_out(const Plan &plan);
