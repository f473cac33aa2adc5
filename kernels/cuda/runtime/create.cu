/* Making a plan: all of its memory, streams and events, so that a step allocates nothing. */
#include "kernels/cuda/runtime/exchange.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

#include <algorithm>

/* ---- Parameters ---- */

/* A convolution of few channels with no parameters before it needs no dgrad, and its taps are not padded, nor
 * are those of one with groups. wgrad kernels write a bias's gradient after the matrix's, so a matrix without
 * one has zeros in its place.
 */
placement cuda_place(const plan_spec *spec, int index, const parameter *p) {
  const stage &own = spec->stages[index], s = stage_of_matrix(&own);
  const int rows = padded_channels(s.out);
  if (p->role != PARAMETER_MATRIX)
    return {0, size_t(own.kind == STAGE_UPCONV ? padded_channels(own.out) : rows)};
  const bool thin = s.first_parameter == 0 && own.kind == STAGE_CONV && s.in.channels < VEC &&
                    spec->cudnn != CUDNN_USE_ALWAYS;
  const int channel_pitch = thin || s.groups > 1 ? stage_group_inputs(&s) : padded_channels(s.in);
  const int pitch = round_up<int>(stage_fan_in(&s) / stage_group_inputs(&s) * channel_pitch, VEC);
  return {0, size_t(rows) * (pitch + !stage_has_bias(&s)), rows, pitch, channel_pitch};
}

static WeightLayout weight_layout(const Plan &plan, const stage &s) {
  static_assert(PLACEMENT_GRAIN % Moments::RUN == 0 && PLACEMENT_GRAIN * sizeof(__nv_bfloat16) % 128 == 0,
                "a stage's weights start on a cache line, and with a run of moments");
  if (s.parameter_count == 0) return {};
  if (!stage_has_weights(&s)) { /* a normalisation's weight and bias: neither decays */
    const placement &weight = plan.layout.places[s.first_parameter];
    return {weight.offset, weight.offset, weight.offset + 2 * weight.size};
  }
  const placement &matrix = plan.layout.places[s.first_parameter];
  const size_t matrix_end = matrix.offset + size_t(matrix.rows) * matrix.pitch;
  const size_t biases = stage_has_bias(&s) ? (&matrix)[1].offset : matrix_end;
  return {matrix.offset, biases,       stage_has_bias(&s) ? biases + (&matrix)[1].size : matrix_end,
          matrix.rows,   matrix.pitch, matrix.channel_pitch};
}

static void allocate_state(Plan &plan) {
  const size_t count = plan.layout.floats;
  auto floats_if = [&](bool wanted, size_t floats) {
    return wanted ? plan.allocate<float>(floats) : nullptr;
  };
  auto has = [&](state_part part) { return plan_has_part(&plan.spec, part); };

  plan.weights = {{plan.allocate_bytes(count * type_bytes(plan.type)), plan.type},
                  plan.type == DT_BF16 ? plan.allocate<uint4>(count / VEC) : nullptr};
  plan.moment.words = reinterpret_cast<uint4 *>(floats_if(has(PART_MOMENT), plan.schedule.moments));
  plan.second_moment.words =
      reinterpret_cast<uint4 *>(floats_if(has(PART_SECOND_MOMENT), plan.schedule.moments));
  plan.block_delta = floats_if(has(PART_BLOCK_DELTA), count);
  plan.block_start = floats_if(has(PART_BLOCK_DELTA), count);
  plan.gradients = plan.allocate<float>(count);
  for (int slot = 0; slot < SNAPSHOT_COUNT && plan.spec.snapshots; slot++)
    for (int part = 0; part < PART_COUNT; part++)
      plan.snapshots[slot].parts[part] =
          floats_if(snapshot_has_part(&plan.spec, snapshot_slot(slot), state_part(part)), count);
}

/* ---- Tensors ---- */

/* `copies` of the tensor, one after another. A factor lies among the other ranks' rows, so that it is
 * allgathered in place. */
static Tensor allocated(Plan &plan, Tensor tensor, bool is_factor = false, int copies = 1) {
  const int ranks = is_factor ? plan.spec.ranks->size : 1, rank = is_factor ? plan.spec.ranks->rank : 0;
  tensor.data = plan.allocate_bytes(tensor.size() * type_bytes(tensor.type) * ranks * copies);
  return tensor.slice(rank * tensor.rows, tensor.rows);
}

static void allocate_forward(Plan &plan, Pass &pass, int rows, bool trains) {
  const size_t GATHERED_BYTES = 16 << 20; /* stays in L2 until its steps come */
  const int count = plan.spec.stage_count, max_steps = trains ? LAUNCH_MAX_STEPS : 1;
  auto is_factor = [&](int stage) { return trains && output_is_factor(&plan.spec, &plan.schedule, stage); };
  const Tensor input = shaped(plan.stages[0].in, rows, plan.type);
  Tensor targets = shaped(plan.stages[count - 1].out, rows, DT_F32);
  if (plan.spec.gather.is_sequence) targets.pixels = 0;
  const size_t step_bytes = input.size() * type_bytes(plan.type) + targets.size() * sizeof(float);
  pass.rows = rows;
  pass.frames = rows * plan_frames(&plan.spec);
  if (rows == 0) return;
  pass.steps_gathered = int(std::clamp<size_t>(GATHERED_BYTES / step_bytes, 1, max_steps));
  pass.input = allocated(plan, input, is_factor(NET_INPUT), pass.steps_gathered);
  pass.input_stride = is_factor(NET_INPUT) ? rows * plan.spec.ranks->size : rows;
  pass.targets = allocated(plan, targets, false, pass.steps_gathered);
  pass.labels = plan.allocate<int32_t>(size_t(pass.frames) * pass.steps_gathered);
  pass.row_losses = plan.allocate<float>(size_t(pass.frames) * max_steps);
  for (int i = 0; i < count; i++) {
    const int reuses = trains ? -1 : plan.layout.links[i].reuses;
    const Tensor y = shaped(plan.stages[i].out, rows, i == count - 1 ? DT_F32 : plan.type);
    pass.y.push_back(reuses >= 0 ? Tensor(pass.y[reuses]) : allocated(plan, y, is_factor(i)));
  }
}

/* The gradient at an input of STAGE_ADD is that stage's dy, and shares its memory unless an epilogue or an
 * earlier reader's gradient changes it. While the loop goes through a stage's readers, that stage's dy is the
 * latest of their running sums. */
static void allocate_backward(Plan &plan, Pass &pass) {
  const int count = plan.spec.stage_count;
  auto by_factors = [&](int stage) { return stage_route(&plan.schedule, stage) == ROUTE_FACTORS; };
  auto allocated_dy = [&](int stage) {
    return allocated(plan, shaped(plan.stages[stage].out, pass.rows, plan.type), by_factors(stage));
  };
  pass.dy.resize(count), pass.z.resize(count), pass.dx.resize(count);
  for (int i = count - 1; i >= 0; i--) {
    const stage &s = plan.stages[i];
    if (!plan.layout.links[i].needs_dy) continue;
    if (i == count - 1) pass.dy[i] = allocated_dy(i);
    if (activation_keeps_input(s.activation) && !plan.applies_own_slope(i))
      pass.z[i] = allocated(plan, pass.y[i]).data;
    for (int k = 0; k < s.input_count; k++) {
      if (!graph_passes_back(plan.layout.links, &s, k)) continue;
      const int from = s.inputs[k];
      const stage &below = plan.stages[from];
      const bool is_unchanged = plan.applies_own_slope(from) ||
                                (below.activation.kind == ACTIVATION_NONE && !below.dropout.threshold);
      void *const before = pass.dy[from].data;
      const bool is_alone = plan.layout.links[from].readers == 1;
      const bool is_shared = s.kind == STAGE_ADD && (is_alone ? is_unchanged && !by_factors(from) : !before);
      pass.dy[from] = is_shared ? pass.dy[i] : allocated_dy(from);
      pass.dx[i][k] = {pass.dy[from], before};
    }
  }
}

/* ---- The whole ---- */

static void prepare_loss(Plan &plan) {
  const plan_spec &spec = plan.spec;
  const int outputs = plan.stages[spec.stage_count - 1].out.channels;
  const float *weights = spec.class_weights;
  plan.loss = {spec.loss, spec.loss_exponent, plan.layout.last_activation, outputs};
  if (spec.loss == LOSS_LIKELIHOOD) plan.output_sums = plan.allocate<float>(outputs + 1);
  if (spec.loss == LOSS_BCE && weights)
    plan.loss.weight_of_0 = weights[0], plan.loss.weight_of_1 = weights[1];
  if (spec.loss == LOSS_XENT && weights)
    plan.class_weights = plan.upload(std::vector<float>(weights, weights + outputs));
  if (plan_weighs_frames(&spec)) plan.bunch_weights = plan.allocate<BunchWeight>(LAUNCH_MAX_STEPS);
}

static dt_status create_streams(Plan &plan) {
  auto create_event = [](cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
  };
  for (cudaStream_t *stream : {&plan.capture, &plan.exports})
    CUDA_TRY(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  for (Plan::Side &side : plan.sides)
    CUDA_TRY(cudaStreamCreateWithFlags(&side.stream.handle, cudaStreamNonBlocking));
  CUDA_TRY(create_event(&plan.handover));
  for (auto &snapshot : plan.snapshots) CUDA_TRY(create_event(&snapshot.taken));
  for (cudaEvent_t &event : plan.launch_ended) CUDA_TRY(create_event(&event));
  CUDA_TRY(cudaMallocHost(&plan.collected, LAUNCH_MAX_PENDING * sizeof(launch_record)));
  return exchange_create_streams(plan);
}

static dt_status report_out_of_memory(const Plan &plan, size_t available) {
  if (plan.allocation_error != cudaErrorMemoryAllocation)
    return cuda_status(plan.allocation_error, "cudaMalloc");
  cudaGetLastError();
  return DT_FAIL(DT_FAILED,
                 "too little GPU memory: this net needs %.0f MB for %d rows a rank, and %s has %.0f MB free. "
                 "Lower bunch, add ranks, use precision=bf16, or make the net smaller.",
                 double(plan.bytes_needed) / 1e6,
                 plan.training.rows ? plan.training.rows : plan.evaluation.rows, plan.device->name,
                 double(available) / 1e6);
}

static dt_status lay_out(Plan &plan) {
  const plan_spec &spec = plan.spec;
  const bool trains = plan_trains(&spec);
  size_t available = 0;
  DT_TRY(device_free_bytes(plan.device, &available));
  plan.type = spec.precision == PRECISION_BF16 ? DT_BF16 : DT_F32;
  prepare_loss(plan);
  for (int i = 0; i < spec.stage_count; i++) plan.places.push_back(weight_layout(plan, plan.stages[i]));

  allocate_state(plan);
  allocate_forward(plan, plan.training, spec.rows, true);
  allocate_forward(plan, plan.evaluation, spec.eval_rows, false);
  if (trains) allocate_backward(plan, plan.training), exchange_allocate(plan);
  DT_TRY(choose_kernels(plan));

  const Pass &either = trains ? plan.training : plan.evaluation;
  void *tables = plan.allocate<int32_t>(gather_table_words(either.input, either.targets));
  auto stream = [&](cudaStream_t handle, size_t workspace_bytes) {
    return Stream{plan.device, handle, plan.allocate_bytes(workspace_bytes), !spec.general_path,
                  plan.allocate<unsigned>(1)};
  };
  size_t largest_workspace = 0;
  for (Plan::Side &side : plan.sides) {
    if (trains) side.stream = stream(nullptr, side.workspace_bytes);
    largest_workspace = std::max(largest_workspace, side.workspace_bytes);
  }
  plan.main = stream(plan.device->steps, largest_workspace);
  plan.args = plan.allocate<LaunchArgs>(1);
  plan.timestamps = plan.allocate<Timestamps>(1);
  plan.record = plan.allocate<launch_record>(1);
  plan.tally = plan.allocate<Tally>(1);
  plan.guesses = plan.allocate<int32_t>(plan.evaluation.frames);
  if (plan.allocation_error != cudaSuccess) return report_out_of_memory(plan, available);

  CUDA_TRY(
      cudaStreamSynchronize(plan.device->steps)); /* the memory is ready from here on, for every stream */
  DT_TRY(
      gather_prepare(*plan.device, spec.gather, either.input, either.targets, tables, &plan.gather_tables));
  if (!spec.general_path && !spec.gather.is_sequence)
    gather_find_channels(spec.gather, either.input, &plan.gather_tables);
  if (plan.gather_tables.by_channel.count) plan.note("gather-channels");
  return create_streams(plan);
}

dt_status cuda_create(backend_device *device, const plan_layout *layout, Plan **created) {
  Plan *plan = new Plan{static_cast<Device *>(device), *layout};
  dt_status status = lay_out(*plan);
  if (status == DT_OK)
    *created = plan;
  else
    cuda_destroy(plan);
  return status;
}

void cuda_destroy(Plan *plan) {
  auto destroy_event = [](cudaEvent_t event) {
    if (event) cudaEventDestroy(event);
  };
  cudaStreamSynchronize(plan->device->steps);
  for (cudaGraphExec_t graph : plan->graphs)
    if (graph) cudaGraphExecDestroy(graph);
  for (cudaStream_t stream : {plan->capture, plan->exports})
    if (stream) cudaStreamDestroy(stream);
  for (const Plan::Side &side : plan->sides)
    if (side.stream.handle) cudaStreamDestroy(side.stream.handle);
  exchange_destroy_streams(*plan);
  destroy_event(plan->handover);
  for (const auto &snapshot : plan->snapshots) destroy_event(snapshot.taken);
  for (cudaEvent_t event : plan->launch_ended) destroy_event(event);
  for (void *memory : plan->allocations) cudaFree(memory);
  cudaFreeHost(plan->collected);
  delete plan;
}

const char *cuda_describe(const Plan *plan) { return plan->description.c_str(); }
