/* Label smoothing and class weights (kernels/loss.h), folded into the gathered targets so that no loss kernel
 * knows of them. Each call takes the `count` steps that one gather made, whose arguments are at `steps`. */
#pragma once

#include "kernels/cuda/ops/gather.cuh"

/* The divisor of a step's weighted mean, and of its plain one. Floats, so that the ranks can add them. */
struct BunchWeight {
  float weight, rows;
};

/* Fills totals[count] from this rank's live rows. */
dt_status targets_sum_weights(const Stream &stream, const slab *data, const step_args *steps, int count,
                              int rows, const int32_t *labels, const float *class_weights,
                              BunchWeight *totals);

/* Changes the live rows in place. Without class weights, those and `totals` are NULL. */
dt_status targets_weigh(const Stream &stream, const step_args *steps, int count, const Tensor &targets,
                        float smoothing, const float *class_weights, const BunchWeight *totals);
