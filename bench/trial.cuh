/* For the benchmarks that drive a plan themselves: a net on random rows, under SGD with momentum. */
#pragma once

#include "kernels/plan.h"

extern "C" {
#include "src/net/net.h"
}

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <random>
#include <string>
#include <vector>

inline void check(bool is_well, const char *why) {
  if (is_well) return;
  fprintf(stderr, "%s: %s\n", program_invocation_short_name, why);
  exit(EXIT_FAILURE);
}

inline void check(dt_status status) { check(status == DT_OK, error_message()); }
inline void check(cudaError_t error) { check(error == cudaSuccess, cudaGetErrorString(error)); }

inline int choice(const char *word, std::vector<std::string> words) {
  const size_t index = std::find(words.begin(), words.end(), word) - words.begin();
  check(index < words.size(), "an argument is none of its choices; the source's first lines give them");
  return int(index);
}

template <class Value>
const Value *upload(const std::vector<Value> &values) {
  Value *memory;
  check(cudaMalloc(&memory, values.size() * sizeof(Value)));
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(Value), cudaMemcpyDefault));
  return memory;
}

/* Too large for a stack. Change `spec` at will before make_plan. */
struct Trial {
  net model;
  net_stages lowered;
  plan_spec spec = {};
  int data_rows;
  slab data;
  backend_device *device;

  /* `input` is "784" or "3x32x32". */
  Trial(const char *text, const char *input, int rows, int data_rows, const char *precision_name)
      : data_rows(data_rows) {
    shape in = {0, 1, 1};
    check(sscanf(input, "%dx%dx%d", &in.channels, &in.height, &in.width) > 0, "the input is no shape");
    check(rows > 0 && rows <= data_rows, "ROWS is out of range");
    check(net_parse(text, &model));
    check(net_infer_shapes(&model, in));
    net_lower(&model, &lowered);
    spec = {lowered.stages, lowered.count, model.table, model.table_count};
    spec.gather.frame_width = shape_units(in), spec.gather.context = 1,
    spec.gather.dropout = lowered.input_dropout;
    spec.loss = LOSS_SSE;
    spec.optimizer.has_momentum = true;
    spec.rows = spec.bunch = rows;
    spec.precision = precision(choice(precision_name, {"fp32", "tf32", "bf16"}));

    const backend *cuda;
    check(backend_cuda(&cuda));
    check(cuda->device_open(0, 1, &device));
    std::minstd_rand random;
    auto uniform = [&](size_t width) {
      std::vector<float> values(width * data_rows);
      for (float &value : values) value = float(random()) / float(random.max());
      return upload(values);
    };
    std::vector<row_descriptor> order;
    for (int row = 0; row < data_rows; row++) order.push_back({row, row, row, row});
    std::shuffle(order.begin(), order.end(), random);
    data = {uniform(shape_units(in)), uniform(model.outputs), upload(order), DT_F32, DT_F32};
  }

  backend_plan *make_plan() const {
    backend_plan *plan;
    std::vector<float> weights(model.parameters);
    net_initialize(&model, 1, 1, 0, weights.data());
    check(plan_create(device, &spec, &plan));
    check(plan_import(plan, PART_WEIGHTS, weights.data()));
    return plan;
  }

  /* Queues `count` steps, from step `first`. */
  void launch(backend_plan *plan, int first, int count, float lr) const {
    const float votes[LAUNCH_VOTES] = {};
    step_args steps[LAUNCH_MAX_STEPS] = {};
    for (step_args *s = steps; s < steps + count; s++) {
      s->step = first++;
      s->first_row = s->step % (data_rows / spec.rows) * spec.rows;
      s->rows = spec.rows, s->bunch_rows = spec.bunch, s->row_weight = 1.f / spec.bunch;
      s->lr = lr, s->momentum = 0.9f;
    }
    check(plan_launch(plan, &data, steps, count, votes));
  }
};
