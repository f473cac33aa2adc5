/* The gather of rows that are images, with their augmentation (kernels/augment.h). For gather.cu alone. */
#pragma once

#include "kernels/cuda/ops/gather.cuh"

/* The inputs' half of `gather`, for tables that have channels or an augmentation. */
dt_status gather_images(const Stream &stream, const GatherTables &tables, const LaunchArgs *args,
                        int first_step, int count, const Dropout &dropout, const Tensor &input,
                        int input_stride);
