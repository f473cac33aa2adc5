/* Laying a plan out: all of its memory, streams and events, so that a step allocates nothing. */
#include "kernels/cuda/plan.cuh"

#include <algorithm>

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

void Plan::reserve_for_backward(size_t bytes) {
  main_workspace_bytes = std::max(main_workspace_bytes, bytes);
}

/* The lanes are those of backward_alone and backward_exchanging, in step.cu. */
void Plan::reserve_for_gradient(int stage, size_t bytes) {
  size_t &reserved = buckets.empty() && stage > first_weighted ? side_workspace_bytes : main_workspace_bytes;
  reserved = std::max(reserved, bytes);
}

void Plan::note(const std::string &word) {
  if ((" " + description + " ").find(" " + word + " ") == std::string::npos)
    description += (description.empty() ? "" : " ") + word;
}

const char *plan_describe(const Plan *plan) { return plan->description.c_str(); }

/* ---- Parameters ---- */

/* The taps of the `lowest` weighted stage are not padded if it is a convolution of few channels. */
static placement place_stage(const stage &s, size_t offset, bool lowest) {
  if (!stage_has_weights(&s)) return {offset, offset, 0, 0, 0};
  const bool thin = lowest && s.kind == STAGE_CONV && s.in.channels < OCTET;
  const int rows = padded_channels(s.out), channel_pitch = thin ? s.in.channels : padded_channels(s.in);
  const int pitch = round_up<int>(stage_fan_in(&s) / s.in.channels * channel_pitch, OCTET);
  return {offset, offset + size_t(rows) * pitch, rows, pitch, channel_pitch};
}

static void place_parameters(Plan &plan) {
  static_assert(Moments::RUN * sizeof(__nv_bfloat16) % 128 == 0, "a stage's weights start on a cache line");
  plan.first_weighted = -1;
  for (int i = 0; i < plan.spec.stage_count; i++) {
    plan.places.push_back(place_stage(plan.stages[i], plan.parameters, plan.first_weighted < 0));
    plan.parameters = round_up<size_t>(plan.end_of(i), Moments::RUN);
    if (plan.first_weighted < 0 && stage_has_weights(&plan.stages[i])) plan.first_weighted = i;
  }
}

static Array allocate_array(Plan &plan, size_t count, dt_type type) {
  return {plan.allocate_bytes(count * type_bytes(type)), type};
}

static void allocate_state(Plan &plan) {
  const size_t count = plan.parameters;
  auto floats_if = [&](bool wanted) { return wanted ? plan.allocate<float>(count) : nullptr; };
  auto has = [&](int part) { return plan_has_part(&plan.spec, state_part(part)); };

  plan.weights = {allocate_array(plan, count, plan.type),
                  plan.type == DT_BF16 ? plan.allocate<uint4>(count / OCTET) : nullptr};
  plan.moment.words = reinterpret_cast<uint4 *>(floats_if(has(PART_MOMENT)));
  plan.second_moment.words = reinterpret_cast<uint4 *>(floats_if(has(PART_SECOND_MOMENT)));
  plan.block_delta = floats_if(has(PART_BLOCK_DELTA));
  plan.block_start = floats_if(has(PART_BLOCK_DELTA));
  plan.gradients = floats_if(true);
  if (!plan.spec.snapshots) return;
  for (int part = 0; part < PART_COUNT; part++)
    plan.snapshots[SNAPSHOT_STATE].parts[part] = floats_if(has(part));
  plan.snapshots[SNAPSHOT_BEST].parts[PART_WEIGHTS] = floats_if(true);
}

/* Few buckets, none small: each collective costs tens of microseconds whatever its size. */
static void cut_buckets(Plan &plan) {
  const size_t least = std::max<size_t>(plan.parameters / 8 + 1, 1 << 17);
  int highest = plan.spec.stage_count - 1;
  for (int i = highest; i >= plan.first_weighted; i--) {
    if (plan.end_of(highest) - plan.places[i].weights < least && i > plan.first_weighted) continue;
    plan.buckets.push_back({i, highest, nullptr});
    highest = i - 1;
  }
}

static void allocate_exchange(Plan &plan) {
  const plan_spec &spec = plan.spec;
  if (spec.update != UPDATE_BY_BUCKET && spec.update != UPDATE_DEFERRED) return;
  if (spec.exchange && !spec.block_momentum) cut_buckets(plan);
  const bool halved = !plan.buckets.empty() && spec.wire == DT_BF16;
  plan.exchanged = halved ? allocate_array(plan, plan.parameters, DT_BF16) : Array{plan.gradients, DT_F32};
  plan.clip_scratch = plan.allocate<float>(1 + CLIP_PARTS);
}

/* ---- Tensors ---- */

static Tensor allocated(Plan &plan, Tensor tensor, int copies = 1) {
  tensor.data = allocate_array(plan, tensor.size() * copies, tensor.type).data;
  return tensor;
}

static void allocate_pass(Plan &plan, Pass &pass, int rows, bool trains) {
  const size_t GATHERED_BYTES = 16 << 20; /* stays in L2 until its steps come */
  const int count = plan.spec.stage_count, most_steps = trains ? LAUNCH_MAX_STEPS : 1;
  const Tensor input = shaped(plan.stages[0].in, rows, plan.type),
               targets = shaped(plan.stages[count - 1].out, rows, DT_F32);
  const size_t step_bytes = input.size() * type_bytes(plan.type) + targets.size() * sizeof(float);
  pass.rows = rows;
  if (rows == 0) return;
  pass.steps_gathered = int(std::clamp<size_t>(GATHERED_BYTES / step_bytes, 1, most_steps));
  pass.input = allocated(plan, input, pass.steps_gathered);
  pass.targets = allocated(plan, targets, pass.steps_gathered);
  pass.labels = plan.allocate<int32_t>(size_t(rows) * pass.steps_gathered);
  pass.row_losses = plan.allocate<float>(size_t(rows) * most_steps);
  for (int i = 0; i < count; i++) {
    const shape out = plan.stages[i].out;
    pass.values.push_back(allocated(plan, shaped(out, rows, i == count - 1 ? DT_F32 : plan.type)));
    pass.errors.push_back(trains && i >= plan.first_weighted ? allocated(plan, shaped(out, rows, plan.type))
                                                             : Tensor{});
  }
}

static std::unique_ptr<Layer> make_layer(Plan &plan, int stage) {
  switch (plan.stages[stage].kind) {
  case STAGE_DENSE: return make_dense(plan, stage);
  case STAGE_COPY: return make_copy(plan, stage);
  case STAGE_CONV: return make_conv(plan, stage);
  default: return make_pool(plan, stage);
  }
}

/* ---- The whole ---- */

static void adopt_spec(Plan &plan, const plan_spec &spec) {
  plan.spec = spec;
  plan.stages.assign(spec.stages, spec.stages + spec.stage_count);
  plan.spec.stages = plan.stages.data();
  if (spec.exchange) {
    plan.exchange = *spec.exchange;
    plan.spec.exchange = &plan.exchange;
  }
  plan.spec.gather = {};
  plan.spec.gather.dropout = spec.gather.dropout;
  if (!plan.device->has_tensor_formats) plan.spec.precision = PRECISION_FP32;
  plan.type = plan.spec.precision == PRECISION_BF16 ? DT_BF16 : DT_F32;

  stage &last = plan.stages.back();
  plan.loss = {spec.loss, spec.loss_exponent, last.activation, last.out.channels};
  last.activation = ACTIVATION_NONE;
}

static dt_status create_queues(Plan &plan) {
  auto create_event = [](cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
  };
  for (cudaStream_t *stream : {&plan.capture, &plan.side.stream, &plan.exports})
    CUDA_TRY(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  /* A collective's blocks go first when a multiprocessor has room, or backward would keep them waiting. */
  int least_urgent = 0, most_urgent = 0;
  CUDA_TRY(cudaDeviceGetStreamPriorityRange(&least_urgent, &most_urgent));
  for (Bucket &bucket : plan.buckets)
    CUDA_TRY(cudaStreamCreateWithPriority(&bucket.stream, cudaStreamNonBlocking, most_urgent));
  CUDA_TRY(create_event(&plan.handover));
  for (auto &snapshot : plan.snapshots) CUDA_TRY(create_event(&snapshot.taken));
  for (cudaEvent_t &event : plan.launch_ended) CUDA_TRY(create_event(&event));
  CUDA_TRY(cudaMallocHost(&plan.collected, LAUNCH_MAX_PENDING * sizeof(launch_record)));
  return DT_OK;
}

static dt_status report_shortage(const Plan &plan, size_t available) {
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

static dt_status lay_out(Plan &plan, const plan_spec &spec) {
  size_t available = 0;
  DT_TRY(device_free_bytes(plan.device, &available));
  adopt_spec(plan, spec);
  const bool trains = spec.update != UPDATE_NONE;

  for (const stage &s : plan.stages)
    if (s.kind == STAGE_CONV) DT_TRY(conv_check_size(s));
  place_parameters(plan);
  allocate_state(plan);
  allocate_exchange(plan);
  allocate_pass(plan, plan.training, trains ? spec.rows : 0, true);
  allocate_pass(plan, plan.evaluation, spec.eval_rows, false);
  for (int i = 0; i < spec.stage_count; i++) plan.layers.push_back(make_layer(plan, i));
  plan.whole_step = make_small_net(plan);

  const Pass &either = trains ? plan.training : plan.evaluation;
  void *tables = plan.allocate<int32_t>(gather_table_words(either.input, either.targets));
  plan.main = {plan.device, plan.device->steps, plan.allocate_bytes(plan.main_workspace_bytes)};
  plan.side = {plan.device, nullptr, trains ? plan.allocate_bytes(plan.side_workspace_bytes) : nullptr};
  plan.orders = plan.allocate<Orders>(1);
  plan.stamps = plan.allocate<Stamps>(LAUNCH_MAX_STEPS);
  plan.record = plan.allocate<launch_record>(1);
  plan.tally = plan.allocate<Tally>(1);
  plan.guesses = plan.allocate<int32_t>(spec.eval_rows);
  if (plan.allocation_error != cudaSuccess) return report_shortage(plan, available);

  CUDA_TRY(cudaStreamSynchronize(plan.device->steps)); /* the memory is zero from here on, for every stream */
  DT_TRY(
      gather_prepare(*plan.device, spec.gather, either.input, either.targets, tables, &plan.gather_tables));
  if (plan.whole_step) DT_TRY(plan.whole_step->prepare(*plan.device));
  return create_queues(plan);
}

dt_status plan_create(backend_device *device, const plan_spec *spec, Plan **created) {
  Plan *plan = new Plan{};
  plan->device = static_cast<Device *>(device);
  dt_status status = lay_out(*plan, *spec);
  if (status == DT_OK)
    *created = plan;
  else
    plan_destroy(plan);
  return status;
}

void plan_destroy(Plan *plan) {
  if (!plan) return;
  auto destroy_stream = [](cudaStream_t stream) {
    if (stream) cudaStreamDestroy(stream);
  };
  auto destroy_event = [](cudaEvent_t event) {
    if (event) cudaEventDestroy(event);
  };
  cudaStreamSynchronize(plan->device->steps);
  for (cudaGraphExec_t graph : plan->graphs)
    if (graph) cudaGraphExecDestroy(graph);
  for (cudaStream_t stream : {plan->capture, plan->side.stream, plan->exports}) destroy_stream(stream);
  for (const Bucket &bucket : plan->buckets) destroy_stream(bucket.stream);
  destroy_event(plan->handover);
  for (const auto &snapshot : plan->snapshots) destroy_event(snapshot.taken);
  for (cudaEvent_t event : plan->launch_ended) destroy_event(event);
  for (void *memory : plan->allocations) cudaFree(memory);
  cudaFreeHost(plan->collected);
  delete plan;
}
