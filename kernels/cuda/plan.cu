/* What a plan offers its layers: memory, and each stage's tensors and epilogues. */
#include "kernels/cuda/plan.cuh"

#include "kernels/cuda/epilogue/clip.cuh"

#include <algorithm>

bool Plan::needs_dgrad(int stage) const {
  for (int k = 0; k < stages[stage].input_count; k++)
    if (graph_passes_back(layout.links, &stages[stage], k)) return plan_trains(&spec);
  return false;
}

bool Plan::clips_by_grams(int stage) const {
  return spec.optimizer.clip > 0 && !spec.general_path && type == DT_BF16 && !spec.gather.is_sequence &&
         stages[stage].kind == STAGE_DENSE && trains(stage) && stage_route(&schedule, stage) == ROUTE_LOCAL &&
         clip_grams_are_faster(spec.rows, places[stage]);
}

bool Plan::overlaps_wgrads(int lower) const {
  auto can_overlap = [&](int stage) { return layers[stage]->wgrad_can_overlap && !clips_by_grams(stage); };
  return device->has_pdl && !exchanges() && lower >= 0 && lower + 1 < spec.stage_count &&
         !needs_dgrad(lower) && needs_dgrad(lower + 1) && can_overlap(lower) && can_overlap(lower + 1);
}

int Plan::wgrad_rows(int stage) const {
  return stage_route(&schedule, stage) == ROUTE_FACTORS ? spec.rows * spec.ranks->size : spec.rows;
}

Plan::Side &Plan::side_of(int stage) {
  auto is_dense = [](const ::stage &s) { return s.kind == STAGE_DENSE; };
  return sides[is_dense(stages[stage]) ? std::count_if(stages, stages + stage, is_dense) % SIDE_STREAMS : 0];
}

dt_status Plan::share_over_bunch(Stream &stream, const collective &call) const {
  if (!bunch_ranks(&spec)) return DT_OK;
  stream = stream.without_overlap();
  return collective_run(spec.ranks, &call, reinterpret_cast<backend_stream *>(stream.handle));
}

void *Plan::allocate_bytes(size_t bytes) {
  void *memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  bytes_needed += bytes;
  if (allocation_error == cudaSuccess) allocation_error = cudaMalloc(&memory, bytes);
  if (allocation_error != cudaSuccess) return nullptr;
  allocations.push_back(memory);
  allocation_error = cudaMemsetAsync(memory, 0, bytes, device->steps);
  return memory;
}

void Plan::reserve_workspace(int stage, size_t bytes) {
  Side &side = side_of(stage);
  side.workspace_bytes = std::max(side.workspace_bytes, bytes);
}

void Plan::note(const std::string &word) {
  if ((" " + description + " ").find(" " + word + " ") == std::string::npos)
    description += (description.empty() ? "" : " ") + word;
}

const Tensor &Context::x(int stage, int which) const {
  const int from = plan.stages[stage].inputs[which];
  return from == NET_INPUT ? input : pass.y[from];
}

Tensor Context::wgrad_operand(int stage, const Tensor &own) const {
  const int rows = plan.wgrad_rows(stage);
  return rows == own.rows ? own : own.slice(-own.rows * plan.spec.ranks->rank, rows);
}

ForwardEpilogue Context::forward_epilogue(int stage) const {
  const ::stage &s = plan.stages[stage];
  const bool adds_bias = stage_has_bias(&s) && s.kind != STAGE_GRU; /* whose biases are its gates' */
  return {pass.y[stage], adds_bias ? plan.weights : Weights{},         plan.places[stage].biases,
          s.activation,  dropout_for(s.dropout, plan.spec.seed, step), step ? pass.z[stage] : nullptr};
}

BackwardEpilogue Context::backward_epilogue(int stage) const {
  const ::stage &s = plan.stages[stage];
  const Tensor &y = pass.y[stage];
  if (plan.applies_own_slope(stage)) return BackwardEpilogue::storing(pass.dy[stage]);
  return {pass.dy[stage],
          {pass.z[stage] ? pass.z[stage] : y.data, y.type},
          s.activation,
          dropout_for(s.dropout, plan.spec.seed, step)};
}

BackwardEpilogue Context::dgrad_epilogue(int stage, int which) const {
  const int below = plan.stages[stage].inputs[which];
  const Pass::RunningSum &dx = pass.dx[stage][which];
  return plan.layout.links[below].readers == 1 ? backward_epilogue(below)
                                               : BackwardEpilogue::adding(dx.sum, dx.before);
}

UpdateEpilogue Context::wgrad_epilogue(int stage) const {
  /* A shard's moments do not lie where its weights do. */
  const bucket &its = plan.schedule.buckets[plan.schedule.bucket_of[stage]];
  return {plan.fuses_update(stage) ? Array{} : plan.deferred,
          plan.weights,
          plan.moment.of(its),
          plan.second_moment.of(its),
          plan.places[stage].biases,
          plan.places[stage].end,
          plan.spec.optimizer.weight_decay,
          plan.spec.optimizer.nesterov,
          step,
          fault,
          plan.clip_scale,
          plan.type == DT_BF16 && plan.layout.floats * type_bytes(DT_BF16) > plan.device->l2_bytes};
}
