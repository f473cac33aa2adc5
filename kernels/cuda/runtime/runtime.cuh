/* What the files of the runtime call of each other, and what the backend's table takes from them. */
#pragma once

#include "kernels/cuda/plan.cuh"

/* dispatch.cu: chooses every kernel, once the plan has its tensors. */
dt_status choose_kernels(Plan &plan);

/* step.cu: queues `count` steps of plan.args on `stream`. */
dt_status enqueue_steps(Plan &plan, const Stream &stream, int count);

/* graph.cu: queues the copy of a launch's arguments to the device, and starts its record with the votes. */
dt_status upload_args(Plan &plan, const LaunchArgs &args, const float *votes);

/* See kernels/backend.h. */
placement_rule cuda_place;
dt_status cuda_create(backend_device *device, const plan_layout *layout, Plan **created);
void cuda_destroy(Plan *plan);
const char *cuda_describe(const Plan *plan);
dt_status cuda_launch(Plan *plan, int slot, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]);
dt_status cuda_collect(Plan *plan, int slot, launch_record *record);
dt_status cuda_evaluate(Plan *plan, const slab *data, int64_t first_row, int64_t rows, evaluation *result);
dt_status cuda_state_import(Plan *plan, state_part part, const float *values);
dt_status cuda_snapshot(Plan *plan, snapshot_slot slot);
dt_status cuda_snapshot_export(Plan *plan, snapshot_slot slot, state_part part, float *values);
dt_status cuda_block_begin(Plan *plan, float momentum);
dt_status cuda_block_end(Plan *plan, float momentum);
