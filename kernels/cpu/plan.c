/* Making a plan: every array that steps will need. And the way of its state in and out. */
#include "kernels/cpu/plan.h"

#include "base/memory.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Zeroed memory that lasts as long as the plan. Large arrays take no room until they are first written. */
static void *own(backend_plan *plan, size_t count, size_t item_bytes) {
  void **owned = reallocarray((void *)plan->owned, plan->owned_count + 1, sizeof *owned);
  if (!owned) return DT_FAIL(NULL, "out of memory");
  plan->owned = owned;
  return owned[plan->owned_count++] = memory_zeroed(count, item_bytes);
}

#define OWN(plan, pointer, count) (((pointer) = own(plan, count, sizeof *(pointer))) ? DT_OK : DT_FAILED)

/* Replaces a caller's array by the plan's copy, or a missing one by `count` times `absent`. */
static dt_status keep_floats(backend_plan *plan, const float **values, size_t count, float absent) {
  float *kept;
  DT_TRY(OWN(plan, kept, count));
  for (size_t i = 0; i < count; i++) kept[i] = *values ? (*values)[i] : absent;
  *values = kept;
  return DT_OK;
}

static dt_status keep_gather(backend_plan *plan) {
  gather_spec *gather = &plan->spec.gather;
  size_t width = (size_t)gather->frame_width, outputs = plan_last_node(plan)->units;
  DT_TRY(keep_floats(plan, &gather->mean, width, 0));
  DT_TRY(keep_floats(plan, &gather->scale, width, 1));
  DT_TRY(keep_floats(plan, &gather->target_mean, outputs, 0));
  DT_TRY(keep_floats(plan, &gather->target_scale, outputs, 1));
  if (!gather->columns) return DT_OK;
  int32_t *columns;
  DT_TRY(OWN(plan, columns, width));
  gather->columns = memcpy(columns, gather->columns, width * sizeof *columns);
  return DT_OK;
}

static dt_status place_stages(backend_plan *plan) {
  size_t count = (size_t)plan->spec.stage_count;
  stage *stages;
  DT_TRY(OWN(plan, stages, count));
  DT_TRY(OWN(plan, plan->places, count));
  DT_TRY(OWN(plan, plan->nodes, count));
  plan->spec.stages = memcpy(stages, plan->spec.stages, count * sizeof *stages);
  for (size_t i = 0; i < count; i++) {
    const stage *s = &stages[i];
    size_t first = plan->parameters;
    plan->parameters += stage_parameters(s);
    if (stage_has_weights(s))
      plan->places[i] = (placement){first, plan->parameters - (size_t)s->out.channels, s->out.channels,
                                    stage_fan_in(s), s->in.channels};
    plan->nodes[i] = (node){.stage = *s,
                            .place = plan->places[i],
                            .inputs = (size_t)shape_units(s->in),
                            .units = (size_t)shape_units(s->out),
                            .before = first > 0 ? &plan->nodes[i - 1] : NULL};
  }
  plan->last_activation = stages[count - 1].activation;
  plan->nodes[count - 1].stage.activation = ACTIVATION_NONE;
  return DT_OK;
}

static dt_status allocate_rows(backend_plan *plan) {
  const plan_spec *spec = &plan->spec;
  size_t training_rows = spec->update == UPDATE_NONE ? 0 : (size_t)spec->rows;
  size_t rows = training_rows > (size_t)spec->eval_rows ? training_rows : (size_t)spec->eval_rows;
  DT_TRY(OWN(plan, plan->gathered, rows * plan->nodes[0].inputs));
  DT_TRY(OWN(plan, plan->targets, rows * plan_last_node(plan)->units));
  DT_TRY(OWN(plan, plan->row_losses, rows));
  for (int i = 0; i < spec->stage_count; i++) {
    node *n = &plan->nodes[i];
    n->input = i > 0 ? n[-1].output : plan->gathered;
    DT_TRY(OWN(plan, n->output, rows * n->units));
    DT_TRY(OWN(plan, n->error, training_rows * n->units));
    if (n->stage.kind == STAGE_MAXPOOL || n->stage.kind == STAGE_STOCHPOOL)
      DT_TRY(OWN(plan, n->choices, rows * n->units));
  }
  return DT_OK;
}

static dt_status allocate_workspaces(backend_plan *plan) {
  size_t width = (size_t)plan->spec.gather.frame_width, outputs = plan_last_node(plan)->units;
  size_t most = 2 * (width > outputs ? width : outputs);
  for (int i = 0; i < plan->spec.stage_count; i++) {
    const node *n = &plan->nodes[i];
    size_t floats = n->stage.kind == STAGE_DENSE  ? cpu_dense_scratch(n)
                    : n->stage.kind == STAGE_CONV ? cpu_conv_scratch(n)
                                                  : cpu_pool_scratch(n);
    if (floats > most) most = floats;
  }
  DT_TRY(OWN(plan, plan->workspaces, (size_t)plan->threads));
  for (int i = 0; i < plan->threads; i++) DT_TRY(OWN(plan, plan->workspaces[i].scratch, most));
  return DT_OK;
}

static dt_status allocate_state(backend_plan *plan) {
  const plan_spec *spec = &plan->spec;
  size_t count = plan->parameters;
  for (state_part part = 0; part < PART_COUNT; part++) {
    if (!plan_has_part(spec, part)) continue;
    DT_TRY(OWN(plan, plan->state[part], count));
    if (spec->snapshots) DT_TRY(OWN(plan, plan->snapshots[SNAPSHOT_STATE][part], count));
  }
  if (spec->snapshots) DT_TRY(OWN(plan, plan->snapshots[SNAPSHOT_BEST][PART_WEIGHTS], count));
  if (spec->update == UPDATE_NONE) return DT_OK;
  DT_TRY(OWN(plan, plan->gradient, count));
  if (spec->block_momentum) DT_TRY(OWN(plan, plan->block_start, count));
  if (plan_sums_gradients(plan) && spec->wire == DT_BF16) DT_TRY(OWN(plan, plan->wire, count));
  return DT_OK;
}

dt_status cpu_plan_create(backend_device *device, const plan_spec *spec, backend_plan **made) {
  static const char *const updates[] = {[UPDATE_NONE] = "evaluation",
                                        [UPDATE_FUSED] = "fused-update",
                                        [UPDATE_BY_BUCKET] = "bucket-update",
                                        [UPDATE_DEFERRED] = "deferred-update"};
  dt_status status;
  backend_plan *plan;
  DT_TRY(DT_NEW(plan, 1));
  plan->spec = *spec;
  plan->threads = device->threads;
  if (spec->exchange) {
    plan->exchange = *spec->exchange;
    plan->spec.exchange = &plan->exchange;
  }
  snprintf(plan->description, sizeof plan->description, "openblas-%s %s", openblas_get_corename(),
           updates[spec->update]);
  DT_TRY_GOTO(place_stages(plan));
  DT_TRY_GOTO(keep_gather(plan));
  DT_TRY_GOTO(allocate_rows(plan));
  DT_TRY_GOTO(allocate_workspaces(plan));
  DT_TRY_GOTO(allocate_state(plan));
  *made = plan;
done:
  if (status != DT_OK) cpu_plan_destroy(plan);
  return status;
}

void cpu_plan_destroy(backend_plan *plan) {
  if (!plan) return;
  for (size_t i = 0; i < plan->owned_count; i++) free(plan->owned[i]);
  free((void *)plan->owned);
  free(plan);
}

const char *cpu_plan_describe(const backend_plan *plan) { return plan->description; }

dt_status cpu_state_import(backend_plan *plan, state_part part, const float *values) {
  if (!plan->state[part]) return DT_FAIL(DT_FAILED, "the plan has no part %d of the state", (int)part);
  placement_pack(plan->spec.stages, plan->places, plan->spec.stage_count, values, plan->state[part]);
  return DT_OK;
}

dt_status cpu_snapshot(backend_plan *plan, snapshot_slot slot) {
  for (state_part part = 0; part < PART_COUNT; part++)
    if (plan->snapshots[slot][part])
      memcpy(plan->snapshots[slot][part], plan->state[part], plan->parameters * sizeof(float));
  return DT_OK;
}

dt_status cpu_snapshot_export(backend_plan *plan, snapshot_slot slot, state_part part, float *values) {
  const float *kept = plan->snapshots[slot][part];
  if (!kept) return DT_FAIL(DT_FAILED, "the snapshot has no part %d of the state", (int)part);
  placement_unpack(plan->spec.stages, plan->places, plan->spec.stage_count, kept, values);
  return DT_OK;
}
