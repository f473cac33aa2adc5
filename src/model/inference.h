/* Running a trained model. */
#pragma once

#include "src/model/model.h"

typedef struct {
  precision precision;
  bool general_path; /* as in plan_spec */
  int carried_rows;  /* 0, or the plan carries the state of so many sequences (kernels/sequence.h) */
} inference_options;

/* A plan that only evaluates. The model and the device outlive it. */
typedef struct {
  const model *model;
  backend_device *device;
  backend_plan *plan;
  int batch_rows;
  void *staging; /* device memory for inference_run's frames and descriptors */
  size_t staging_bytes;
} inference;

/* Close it even on failure. */
dt_status inference_open(const model *m, backend_device *device, inference_options options, inference *self);
void inference_close(inference *self);

/* Fills outputs[row_count][model_row_frames][net.outputs], in the targets' own units, for rows made of the
 * host's frames[frame_count][frame.width]. Where the input statistics are precise, the caller has applied
 * them. The descriptors' `target` is not read. */
dt_status inference_run(inference *self, const float *frames, int64_t frame_count, const row_descriptor *rows,
                        int64_t row_count, float *outputs);
