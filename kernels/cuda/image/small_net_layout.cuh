/* The shared memory of small_net.cuh, worked out for a plan. */
#pragma once

#include "kernels/cuda/image/small_net.cuh"
#include "kernels/cuda/plan.cuh"

struct SmallLayout {
  SmallNet net; /* without its pointers and parts */
  std::vector<int> constants;
  size_t tile_steps; /* over a row's products: a measure of its work */
};

/* The plan starts with a convolution, has no STAGE_COPY, and no pool has more than 255 cells. */
SmallLayout small_net_lay_out(const Plan &plan);
