/* A plan: a net's layers, their memory, and the streams and graphs that run them. */
#pragma once

#include "kernels/cuda/gather.cuh"
#include "kernels/cuda/loss.cuh"
#include "kernels/cuda/update.cuh"
#include "kernels/placement.h"

#include <memory>
#include <string>
#include <vector>

using Plan = backend_plan;

/* The tensors of training steps, or of evaluation blocks. */
struct Pass {
  int rows;
  int steps_gathered;         /* small bunches are gathered many steps at a time, to save launches */
  Tensor input, targets;      /* the first step's; the others' follow */
  int32_t *labels;            /* [steps_gathered][rows] */
  std::vector<Tensor> values; /* each stage's output. The last is DT_F32, and before its activation */
  std::vector<Tensor>
      errors;        /* at each stage's operation, before its activation; from the first weighted stage up */
  float *row_losses; /* [LAUNCH_MAX_STEPS][rows] in training, else [rows] */
};

/* One step or one evaluation block, as a layer sees it. */
struct Work {
  Plan &plan;
  const Pass &pass;
  Lane lane;
  Tensor input, targets;
  const step_args *step; /* on the device; NULL in evaluation */
  float *row_losses, *fault;

  const Tensor &input_of(int stage) const { return stage == 0 ? input : pass.values[stage - 1]; }

  /* The sinks of a stage's forward, of its backward (they end in the stage below), and of its gradient. */
  Activate forward_sink(int stage) const;
  Backpropagate backward_sink(int stage) const;
  GradientSink gradient_sink(int stage) const;
};

/* The kernels of one stage. Each call only queues work on work.lane.
 *
 * In a fused step, `gradient` may run on a second lane beside the layers below, so they share no scratch with
 * it. It always follows this layer's `backward`, which reads the weights that it changes. */
struct Layer {
  virtual ~Layer() = default;
  /* From work.input_of(stage) to work.forward_sink(stage). */
  virtual dt_status forward(const Work &work) = 0;
  /* From pass.errors[stage] to work.backward_sink(stage). Not called where no weights lie below. */
  virtual dt_status backward(const Work &work) = 0;
  /* The last stage's forward, the loss, and that stage's backward: where a step turns round. */
  virtual dt_status turn(const Work &work);
  /* The gradient of every weight and bias, padding included, to work.gradient_sink(stage). */
  virtual dt_status gradient(const Work &) { return DT_OK; }
};

/* These choose kernels, take scratch with plan.allocate and name their choice with plan.note. They queue
 * nothing. */
std::unique_ptr<Layer> make_dense(Plan &plan, int stage);
std::unique_ptr<Layer> make_copy(Plan &plan, int stage);
std::unique_ptr<Layer> make_conv(Plan &plan, int stage);
std::unique_ptr<Layer> make_pool(Plan &plan, int stage);

/* Refuses a convolution that make_conv's kernels could not index. */
dt_status conv_check_size(const stage &s);

/* Kernels that take a training step from the input to every gradient's sink, in place of the layers. */
struct WholeStep {
  virtual ~WholeStep() = default;
  /* Once, when the plan's memory is there. */
  virtual dt_status prepare(Device &device) = 0;
  virtual dt_status gradients(const Work &work) = 0;
};

/* NULL unless the net is small enough for this to win. */
std::unique_ptr<WholeStep> make_small_net(Plan &plan);

/* Stages lowest .. highest, whose gradients are exchanged together. */
struct Bucket {
  int lowest, highest;
  cudaStream_t stream;
};

/* When a step passed each point, by the GPU's clock in nanoseconds. */
struct Stamps {
  unsigned long long start, first_bucket, backward_end, end;
};

struct backend_plan {
  Device *device;
  plan_spec spec;            /* points at the copies below, and at none of the gather's arrays */
  std::vector<stage> stages; /* the last one's activation has moved to `loss` */
  backend_exchange exchange;
  dt_type type; /* of activations and errors */
  Loss loss;
  GatherTables gather_tables;
  std::vector<std::unique_ptr<Layer>> layers;
  std::unique_ptr<WholeStep> whole_step; /* or NULL */
  int first_weighted;
  Pass training, evaluation;

  /* Parameters. */
  std::vector<placement> places;
  size_t parameters; /* padding included */
  Weights weights;
  Moments moment, second_moment;
  float *block_delta, *block_start;
  float *gradients;    /* where a gradient goes that is not handed to its sink as it is computed */
  Array exchanged;     /* gradients as they travel: `gradients` itself, or bf16 */
  float *clip_scratch; /* the factor, then CLIP_PARTS parts */
  struct Snapshot {
    float *parts[PART_COUNT];
    cudaEvent_t taken;
  } snapshots[SNAPSHOT_COUNT];

  /* Launches. */
  Lane main, side;   /* `main` is on the device's stream of steps */
  bool side_is_busy; /* with work that `main` has not been told to wait for */
  cudaStream_t capture, exports;
  cudaEvent_t handover;        /* see stream_after */
  std::vector<Bucket> buckets; /* highest stages first; none unless gradients are exchanged */
  cudaGraphExec_t graphs[LAUNCH_MAX_STEPS + 1]; /* by step count, captured on first use */
  Orders *orders;
  Stamps *stamps; /* [LAUNCH_MAX_STEPS] */
  launch_record *record;
  launch_record *collected; /* pinned, [LAUNCH_MAX_PENDING] */
  cudaEvent_t launch_ended[LAUNCH_MAX_PENDING];
  long launches, collections;

  /* Evaluation. */
  Tally *tally;
  int32_t *guesses;

  /* Zeroed device memory that lives as long as the plan. A shortage gives NULL and is reported once the plan
   * is laid out, when the whole need is known. */
  void *allocate_bytes(size_t bytes);
  template <class T>
  T *allocate(size_t count) {
    return static_cast<T *>(allocate_bytes(count * sizeof(T)));
  }
  std::vector<void *> allocations;
  size_t bytes_needed;
  cudaError_t allocation_error;

  /* Makes the workspace large enough on the lane that runs a stage's backward, or its gradient. */
  void reserve_for_backward(size_t bytes);
  void reserve_for_gradient(int stage, size_t bytes);
  size_t main_workspace_bytes = BLAS_WORKSPACE_BYTES, side_workspace_bytes = BLAS_WORKSPACE_BYTES;

  /* Adds a word to plan_describe's, once. */
  void note(const std::string &word);
  std::string description;

  /* Where a weighted stage's parameters end. */
  size_t end_of(int stage) const { return places[stage].biases + size_t(places[stage].rows); }
};

/* Holds later work on `stream` until the work now on `before` is done. */
dt_status stream_after(Plan &plan, cudaStream_t stream, cudaStream_t before);

/* step.cu: queues `count` steps of plan.orders on `lane`, and the forward pass alone. */
dt_status enqueue_steps(Plan &plan, const Lane &lane, int count);
dt_status enqueue_forward(const Work &work, int stage_count);

/* launch.cu: queues the copy of a launch's orders to the device, and starts its record with the votes. */
dt_status post_orders(Plan &plan, const Orders &orders, const float *votes);

/* launch.cu: sums in place on the main lane. With one rank it does nothing. Collective. */
dt_status sum_over_ranks(Plan &plan, void *floats, size_t count);

/* The backend's table takes these as they are; see kernels/backend.h. */
dt_status plan_create(backend_device *device, const plan_spec *spec, Plan **created);
void plan_destroy(Plan *plan);
const char *plan_describe(const Plan *plan);
dt_status plan_launch(Plan *plan, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]);
dt_status plan_collect(Plan *plan, launch_record *record);
dt_status plan_evaluate(Plan *plan, const slab *data, int64_t first_row, int64_t rows, evaluation *result);
dt_status state_import(Plan *plan, state_part part, const float *values);
dt_status state_snapshot(Plan *plan, snapshot_slot slot);
dt_status state_export(Plan *plan, snapshot_slot slot, state_part part, float *values);
dt_status block_begin(Plan *plan, float momentum);
dt_status block_end(Plan *plan, float momentum);
