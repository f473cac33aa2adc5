/* A plan: a net's stages made ready on one device, with all the memory that its steps need.
 *
 * One thread drives a plan. The functions marked "any thread" may be called beside it. */
#pragma once

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The state starts at zero. */
dt_status plan_create(backend_device *device, const plan_spec *spec, backend_plan **made);

/* Waits for the steps that were launched. Takes NULL. */
void plan_destroy(backend_plan *plan);

/* The kernels that the shapes and the hardware chose, as words separated by spaces. */
const char *plan_describe(const backend_plan *plan);

/* What this rank sends in a step, if the plan's exchange were `exchange`. */
dt_status plan_wire_bytes(const backend_plan *plan, exchange_kind exchange, size_t *bytes);

/* The optimiser's moments that this rank holds. */
size_t plan_optimizer_bytes(const backend_plan *plan);

dt_status plan_import(backend_plan *plan, state_part part, const float *values);

/* Queues a copy of the state as the launches so far leave it. No export of that slot may be under way.
 * Collective under EXCHANGE_SHARDED, where a plan without snapshots only sends its shares. */
dt_status plan_snapshot(backend_plan *plan, snapshot_slot slot);

/* Waits for the slot's copy, not for later launches, and reads one part. Any one thread at a time. */
dt_status plan_export(backend_plan *plan, snapshot_slot slot, state_part part, float *values);

/* Queues up to LAUNCH_MAX_STEPS steps. Results do not depend on how steps are cut into launches. Collective.
 */
dt_status plan_launch(backend_plan *plan, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]);

/* Waits for the oldest launch that has not been collected. */
dt_status plan_collect(backend_plan *plan, launch_record *record);

/* Evaluates descriptors first_row .. first_row + rows - 1 after the launches so far, and blocks. A row's
 * result does not depend on the other rows. */
dt_status plan_evaluate(backend_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                        evaluation *result);

/* Block momentum (BMUF; Chen and Huo, 2016) in its Nesterov form, with a block rate of 1. Between an end and
 * the next begin, every rank holds the same state.
 *
 *   weights += momentum * delta
 *   start = weights */
dt_status plan_block_begin(backend_plan *plan, float momentum);

/* Collective. The weights, running statistics and moments become their means over the ranks, and then
 *
 *   delta = momentum * delta + weights - start */
dt_status plan_block_end(backend_plan *plan, float momentum);

#ifdef __cplusplus
}
#endif
