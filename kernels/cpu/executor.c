/* Making an executor: every array that steps will need. */
#include "kernels/cpu/executor.h"

#include "base/memory.h"
#include "kernels/cpu/packed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Zeroed memory that lasts as long as the plan. Large arrays take no memory until they are first written. */
static void *own(cpu_plan *plan, size_t count, size_t item_bytes) {
  void **owned = reallocarray((void *)plan->owned, plan->owned_count + 1, sizeof *owned);
  if (!owned) return DT_FAIL(NULL, "out of memory");
  plan->owned = owned;
  return owned[plan->owned_count++] = memory_zeroed(count, item_bytes);
}

#define OWN(plan, pointer, count) (((pointer) = own(plan, count, sizeof *(pointer))) ? DT_OK : DT_FAILED)

/* Replaces a caller's array by the plan's copy, or a missing one by `count` times `absent`. */
static dt_status keep_floats(cpu_plan *plan, const float **values, size_t count, float absent) {
  float *kept;
  DT_TRY(OWN(plan, kept, count));
  for (size_t i = 0; i < count; i++) kept[i] = *values ? (*values)[i] : absent;
  *values = kept;
  return DT_OK;
}

static dt_status keep_arrays(cpu_plan *plan) {
  gather_spec *gather = &plan->spec.gather;
  size_t width = (size_t)gather->frame_width, outputs = plan_outputs(plan);
  DT_TRY(keep_floats(plan, &gather->mean, width, 0));
  DT_TRY(keep_floats(plan, &gather->scale, width, 1));
  DT_TRY(keep_floats(plan, &gather->target_mean, outputs, 0));
  DT_TRY(keep_floats(plan, &gather->target_scale, outputs, 1));
  if (plan->spec.class_weights)
    DT_TRY(keep_floats(plan, &plan->spec.class_weights, outputs == 1 ? 2 : outputs, 1));
  if (!gather->columns) return DT_OK;
  int32_t *columns;
  DT_TRY(OWN(plan, columns, width));
  gather->columns = memcpy(columns, gather->columns, width * sizeof *columns);
  return DT_OK;
}

placement cpu_place(const plan_spec *spec, int index, const parameter *p) {
  const stage s = stage_of_matrix(&spec->stages[index]);
  if (p->role != PARAMETER_MATRIX) return (placement){.size = p->count};
  return (placement){0, p->count, s.out.channels, stage_fan_in(&s), stage_group_inputs(&s)};
}

static const cpu_operation *operation_of(const stage *s) {
  bool is_depthwise = s->groups > 1 && s->groups == s->in.channels && s->groups == s->out.channels;
  switch (s->kind) {
  case STAGE_DENSE: return &cpu_dense;
  case STAGE_CONV: return is_depthwise ? &cpu_depthwise : &cpu_conv;
  case STAGE_AVGPOOL:
  case STAGE_MAXPOOL:
  case STAGE_STOCHPOOL: return &cpu_pool;
  case STAGE_COPY:
  case STAGE_ADD: return &cpu_copy;
  case STAGE_BATCHNORM: return &cpu_batchnorm;
  case STAGE_LAYERNORM: return &cpu_layernorm;
  case STAGE_LRN: return &cpu_lrn;
  case STAGE_UPCONV: return &cpu_upconv;
  case STAGE_GRU: return &cpu_gru;
  case STAGE_HISTORY: return &cpu_history;
  }
  __builtin_unreachable();
}

static dt_status make_nodes(cpu_plan *plan) {
  const plan_layout *layout = plan->layout;
  DT_TRY(OWN(plan, plan->nodes, (size_t)plan->spec.stage_count));
  for (int i = 0; i < plan->spec.stage_count; i++) {
    const stage *s = &plan->spec.stages[i];
    node *n = &plan->nodes[i];
    *n = (node){.stage = *s,
                .operation = operation_of(s),
                .links = layout->links[i],
                .update_is_fused = update_is_fused(&plan->spec, &layout->schedule, i),
                .by_factors = stage_route(&layout->schedule, i) == ROUTE_FACTORS,
                .inputs = (size_t)shape_units(s->in),
                .units = (size_t)shape_units(s->out)};
    if (n->operation->memory) DT_TRY(OWN(plan, n->memory, n->operation->memory(plan, n)));
    if (stage_has_weights(s)) n->matrix = layout->places[s->first_parameter];
    if (stage_has_bias(s)) n->biases = layout->places[s->first_parameter + 1].offset;
  }
  return DT_OK;
}

/* `rows` rows. A factor lies among the other ranks' rows, so that it is allgathered in place. */
static dt_status own_rows(cpu_plan *plan, float **values, size_t rows, size_t units, bool is_factor) {
  size_t before = is_factor ? (size_t)plan->spec.rows * (size_t)plan->spec.ranks->rank : 0;
  size_t others = is_factor ? (size_t)plan->spec.rows * (size_t)(plan->spec.ranks->size - 1) : 0;
  DT_TRY(OWN(plan, *values, (rows + others) * units));
  *values += before * units;
  return DT_OK;
}

static dt_status allocate_outputs(cpu_plan *plan) {
  const plan_spec *spec = &plan->spec;
  const exchange_schedule *schedule = &plan->layout->schedule;
  size_t rows = plan_most_rows(plan);
  DT_TRY(own_rows(plan, &plan->gathered, rows, plan->nodes[0].inputs,
                  output_is_factor(spec, schedule, NET_INPUT)));
  DT_TRY(OWN(plan, plan->targets, rows * (size_t)plan_frames(spec) * plan_target_floats(plan)));
  DT_TRY(OWN(plan, plan->row_losses, rows));
  for (int i = 0; i < spec->stage_count; i++) {
    node *n = &plan->nodes[i];
    const float **inputs[STAGE_MAX_INPUTS] = {&n->input, &n->addend};
    for (int k = 0; k < STAGE_MAX_INPUTS && k < n->stage.input_count; k++)
      *inputs[k] = n->stage.inputs[k] == NET_INPUT ? plan->gathered : plan->nodes[n->stage.inputs[k]].output;
    if (!plan_trains(spec) && n->links.reuses >= 0)
      n->output = plan->nodes[n->links.reuses].output;
    else
      DT_TRY(own_rows(plan, &n->output, rows, n->units, output_is_factor(spec, schedule, i)));
    n->kept = n->output;
    if (n->stage.kind == STAGE_MAXPOOL || n->stage.kind == STAGE_STOCHPOOL)
      DT_TRY(OWN(plan, n->choices, rows * n->units));
  }
  return DT_OK;
}

static dt_status allocate_backward(cpu_plan *plan, node *n) {
  size_t rows = (size_t)plan->spec.rows;
  DT_TRY(own_rows(plan, &n->dy, rows, n->units, n->by_factors));
  if (activation_keeps_input(n->stage.activation)) DT_TRY(OWN(plan, n->kept, rows * n->units));
  for (int k = 0; k < n->stage.input_count; k++) {
    if (!graph_passes_back(plan->layout->links, &n->stage, k)) continue;
    node *below = &plan->nodes[n->stage.inputs[k]];
    if (below->links.readers > 1) {
      DT_TRY(OWN(plan, below, 1));
      DT_TRY(OWN(plan, below->dy, rows * n->inputs));
      below->units = n->inputs;
      below->kept = below->dy;
    }
    n->below[k] = below;
  }
  return DT_OK;
}

static dt_status allocate_workspaces(cpu_plan *plan) {
  size_t width = (size_t)plan->spec.gather.frame_width, outputs = plan_outputs(plan);
  size_t most = 2 * (width > outputs ? width : outputs);
  for (int i = 0; i < plan->spec.stage_count; i++) {
    const node *n = &plan->nodes[i];
    size_t floats = n->operation->scratch ? n->operation->scratch(n) : 0;
    if (floats > most) most = floats;
  }
  DT_TRY(OWN(plan, plan->workspaces, (size_t)plan->threads));
  for (int i = 0; i < plan->threads; i++) DT_TRY(OWN(plan, plan->workspaces[i].scratch, most));
  return DT_OK;
}

/* For packed weights: each line of a panel is a cache line, and the last panel may be read past its end. */
static dt_status own_panels(cpu_plan *plan, float **values) {
  DT_TRY(OWN(plan, *values, plan->layout->floats + 2 * (size_t)PANEL_WIDTH));
  *values += PANEL_WIDTH - (uintptr_t)*values / sizeof(float) % PANEL_WIDTH;
  return DT_OK;
}

static dt_status allocate_state(cpu_plan *plan) {
  const plan_spec *spec = &plan->spec;
  if (plan->layout->lender) {
    plan->state[PART_WEIGHTS] = plan->layout->lender->state[PART_WEIGHTS];
    return DT_OK;
  }
  if (!plan_trains(spec)) return own_panels(plan, &plan->state[PART_WEIGHTS]);
  const exchange_schedule *schedule = &plan->layout->schedule;
  size_t floats = plan->layout->floats;
  for (state_part part = 0; part < PART_COUNT; part++) {
    if (plan_has_part(spec, part))
      DT_TRY(OWN(plan, plan->state[part], part_is_moment(part) ? schedule->moments : floats));
    for (snapshot_slot slot = 0; slot < SNAPSHOT_COUNT; slot++)
      if (spec->snapshots && snapshot_has_part(spec, slot, part))
        DT_TRY(OWN(plan, plan->snapshots[slot][part], floats));
  }
  DT_TRY(own_panels(plan, &plan->gradient));
  if (plan_has_part(spec, PART_BLOCK_DELTA)) DT_TRY(OWN(plan, plan->block_start, floats));
  if (schedule->transfer_count == 0) return DT_OK;
  if (spec->wire == DT_BF16) DT_TRY(OWN(plan, plan->wire, schedule->trained));
  DT_TRY(OWN(plan, plan->tickets, (size_t)schedule->transfer_count));
  return OWN(plan, plan->norms, (size_t)spec->ranks->size);
}

static const char *update_name(const cpu_plan *plan) {
  if (!plan_trains(&plan->spec)) return "evaluation";
  if (plan->spec.optimizer.clip > 0) return "deferred-update";
  return plan->layout->schedule.transfer_count > 0 ? "bucket-update" : "fused-update";
}

dt_status cpu_create(backend_device *device, const plan_layout *layout, gemm_kernel kernel, cpu_plan **made) {
  dt_status status;
  cpu_plan *plan;
  DT_TRY(DT_NEW(plan, 1));
  plan->layout = layout;
  plan->spec = layout->spec;
  plan->threads = device->threads;
  plan->multiply = kernel.multiply;
  snprintf(plan->description, sizeof plan->description, "%s %s", kernel.name, update_name(plan));
  DT_TRY_GOTO(make_nodes(plan));
  DT_TRY_GOTO(keep_arrays(plan));
  DT_TRY_GOTO(allocate_outputs(plan));
  for (node *n = plan->nodes; n <= plan_last_node(plan); n++)
    if (plan_trains(&plan->spec) && n->links.needs_dy) DT_TRY_GOTO(allocate_backward(plan, n));
  DT_TRY_GOTO(allocate_workspaces(plan));
  DT_TRY_GOTO(allocate_state(plan));
  *made = plan;
done:
  if (status != DT_OK) cpu_destroy(plan);
  return status;
}

void cpu_destroy(cpu_plan *plan) {
  for (size_t i = 0; i < plan->owned_count; i++) free(plan->owned[i]);
  free((void *)plan->owned);
  free(plan);
}

const char *cpu_describe(const cpu_plan *plan) { return plan->description; }
