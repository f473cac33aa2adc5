/* What is the same for every backend: a plan's layout, and the checks of its callers' arguments. */
#include "kernels/plan.h"

#include "base/memory.h"

#include <stdlib.h>

struct backend_plan {
  const backend *ops;
  backend_executor *executor;
  plan_layout layout;
  stage *stages;
  parameter *parameters;
  communicator ranks;
  uint64_t launched, collected;
};

/* A caller's mistake, which no input should lead to. */
#define REQUIRE(condition)                                                                                   \
  DT_TRY((condition) ? DT_OK : DT_FAIL(DT_FAILED, "%s requires %s", __func__, #condition))

static dt_status keep_spec(backend_plan *plan, const backend_device *device, const plan_spec *given) {
  REQUIRE(given->stage_count > 0 && given->parameter_count > 0);
  REQUIRE(given->rows >= 0 && given->eval_rows >= 0 && (given->rows > 0 || given->eval_rows > 0));
  plan_spec *spec = &plan->layout.spec;
  *spec = *given;
  DT_TRY(sequence_check(spec));
  DT_TRY(DT_NEW(plan->stages, (size_t)spec->stage_count * (spec->carries ? 2 : 1)));
  DT_TRY(DT_NEW(plan->parameters, (size_t)spec->parameter_count));
  spec->stages = memcpy(plan->stages, given->stages, (size_t)spec->stage_count * sizeof(stage));
  spec->parameters =
      memcpy(plan->parameters, given->parameters, (size_t)spec->parameter_count * sizeof(parameter));
  if (spec->carries) spec->stage_count = sequence_add_histories(plan->stages, spec->stage_count);
  if (given->ranks) plan->ranks = *given->ranks, spec->ranks = &plan->ranks;
  if (given->weights_of) {
    REQUIRE(device->is_host && !plan_trains(given) && !plan_trains(&given->weights_of->layout.spec));
    plan->layout.lender = given->weights_of->executor;
  }
  if (!device->has_tensor_formats) spec->precision = PRECISION_FP32;

  stage *last = &plan->stages[spec->stage_count - 1];
  REQUIRE(last->out.height == plan_frames(spec) && last->out.width == 1 && last->dropout.threshold == 0);
  plan->layout.last_activation = last->activation;
  last->activation = (activation){.kind = ACTIVATION_NONE};
  return DT_OK;
}

static void append_place(plan_layout *layout, int index) {
  layout->places[index].offset = layout->floats;
  layout->floats += (layout->places[index].size + PLACEMENT_GRAIN - 1) / PLACEMENT_GRAIN * PLACEMENT_GRAIN;
}

static dt_status lay_out(plan_layout *layout, placement_rule *place) {
  const plan_spec *spec = &layout->spec;
  DT_TRY(DT_NEW(layout->links, (size_t)spec->stage_count));
  DT_TRY(DT_NEW(layout->places, (size_t)spec->parameter_count));
  DT_TRY(graph_link(spec, layout->links));
  for (int i = 0; i < spec->stage_count; i++)
    for (int k = 0, at = spec->stages[i].first_parameter; k < spec->stages[i].parameter_count; k++, at++)
      layout->places[at] = place(spec, i, &spec->parameters[at]);
  DT_TRY(exchange_schedule_create(spec, layout->links, layout->places, &layout->schedule));

  layout->floats = layout->schedule.trained;
  for (int i = 0; i < spec->parameter_count; i++)
    if (spec->parameters[i].role == PARAMETER_STATISTIC && !spec->parameters[i].frozen)
      append_place(layout, i);
  layout->changing = layout->floats;
  for (int i = 0; i < spec->parameter_count; i++)
    if (spec->parameters[i].frozen) append_place(layout, i);
  return DT_OK;
}

static void layout_free(plan_layout *layout) {
  exchange_schedule_free(&layout->schedule);
  free(layout->links);
  free(layout->places);
}

dt_status plan_create(backend_device *device, const plan_spec *spec, backend_plan **made) {
  dt_status status;
  backend_plan *plan;
  DT_TRY(DT_NEW(plan, 1));
  plan->ops = device->ops;
  DT_TRY_GOTO(keep_spec(plan, device, spec));
  DT_TRY_GOTO(lay_out(&plan->layout, plan->ops->place));
  DT_TRY_GOTO(plan->ops->create(device, &plan->layout, &plan->executor));
  *made = plan;
done:
  if (status != DT_OK) plan_destroy(plan);
  return status;
}

void plan_destroy(backend_plan *plan) {
  if (!plan) return;
  if (plan->executor) plan->ops->destroy(plan->executor);
  layout_free(&plan->layout);
  free(plan->stages);
  free(plan->parameters);
  free(plan);
}

const char *plan_describe(const backend_plan *plan) { return plan->ops->describe(plan->executor); }

dt_status plan_wire_bytes(const backend_plan *plan, exchange_kind exchange, size_t *bytes) {
  plan_layout other = {.spec = plan->layout.spec};
  other.spec.exchange = exchange;
  dt_status status = lay_out(&other, plan->ops->place);
  *bytes = 0;
  for (int i = 0; i < other.schedule.transfer_count; i++)
    *bytes += collective_bytes_sent(&other.schedule.transfers[i].call, plan->ranks.size);
  layout_free(&other);
  return status;
}

size_t plan_optimizer_bytes(const backend_plan *plan) {
  const plan_spec *spec = &plan->layout.spec;
  size_t arrays = (size_t)plan_has_part(spec, PART_MOMENT) + (size_t)plan_has_part(spec, PART_SECOND_MOMENT);
  return arrays * plan->layout.schedule.moments * sizeof(float);
}

dt_status plan_import(backend_plan *plan, state_part part, const float *values) {
  REQUIRE(part < PART_COUNT && plan_has_part(&plan->layout.spec, part) && !plan->layout.lender);
  return plan->ops->state_import(plan->executor, part, values);
}

dt_status plan_snapshot(backend_plan *plan, snapshot_slot slot) {
  const plan_spec *spec = &plan->layout.spec;
  REQUIRE(slot < SNAPSHOT_COUNT && plan_trains(spec));
  bool takes_part = spec->snapshots || (spec->ranks && spec->exchange == EXCHANGE_SHARDED);
  return takes_part ? plan->ops->snapshot(plan->executor, slot) : DT_OK;
}

dt_status plan_export(backend_plan *plan, snapshot_slot slot, state_part part, float *values) {
  const plan_spec *spec = &plan->layout.spec;
  REQUIRE(spec->snapshots && slot < SNAPSHOT_COUNT && part < PART_COUNT &&
          snapshot_has_part(spec, slot, part));
  return plan->ops->snapshot_export(plan->executor, slot, part, values);
}

dt_status plan_launch(backend_plan *plan, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]) {
  const plan_spec *spec = &plan->layout.spec;
  REQUIRE(plan_trains(spec) && count >= 0 && count <= LAUNCH_MAX_STEPS);
  REQUIRE(plan->launched - plan->collected < LAUNCH_MAX_PENDING);
  for (const step_args *step = steps; step < steps + count; step++)
    REQUIRE(step->rows >= 0 && step->rows <= spec->rows && step->first_row >= 0);
  DT_TRY(plan->ops->launch(plan->executor, (int)(plan->launched % LAUNCH_MAX_PENDING), data, steps, count,
                           votes));
  plan->launched++;
  return DT_OK;
}

dt_status plan_collect(backend_plan *plan, launch_record *record) {
  REQUIRE(plan->collected < plan->launched);
  return plan->ops->collect(plan->executor, (int)(plan->collected++ % LAUNCH_MAX_PENDING), record);
}

dt_status plan_evaluate(backend_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                        evaluation *result) {
  REQUIRE(plan->layout.spec.eval_rows > 0 && first_row >= 0 && rows >= 0);
  REQUIRE(!plan->layout.spec.carries || rows <= plan->layout.spec.eval_rows);
  return plan->ops->evaluate(plan->executor, data, first_row, rows, result);
}

dt_status plan_block_begin(backend_plan *plan, float momentum) {
  REQUIRE(plan_has_part(&plan->layout.spec, PART_BLOCK_DELTA));
  return plan->ops->block_begin(plan->executor, momentum);
}

dt_status plan_block_end(backend_plan *plan, float momentum) {
  REQUIRE(plan_has_part(&plan->layout.spec, PART_BLOCK_DELTA));
  return plan->ops->block_end(plan->executor, momentum);
}
