/* A plan on a GPU: a net's layers, their memory, and the streams and graphs that run them. */
#pragma once

#include "kernels/cuda/epilogue/update.cuh"
#include "kernels/cuda/ops/gather.cuh"
#include "kernels/cuda/ops/loss.cuh"
#include "kernels/cuda/ops/targets.cuh"

#include <array>
#include <memory>
#include <string>
#include <vector>

using Plan = backend_executor;

/* The tensors of training steps, or of evaluation. Each vector has an entry for each stage. */
struct Pass {
  int rows;
  int frames;            /* of all rows, each with a loss: `rows`, unless those are sequences */
  int steps_gathered;    /* small bunches are gathered many steps at a time, to save launches */
  Tensor input, targets; /* the first step's; the others' follow. A sequence's targets stay in the slab */
  int input_stride;      /* in rows, from one step's input to the next */
  int32_t *labels;       /* [steps_gathered][frames] */
  float *row_losses;     /* [LAUNCH_MAX_STEPS][frames] in training, else [frames] */
  std::vector<Tensor> y; /* the outputs. The last is DT_F32, and before its activation */

  /* Training only, and only for the stages that need their dy. */
  std::vector<Tensor> dy;
  std::vector<void *> z; /* shaped like y, for an activation that keeps its input */
  /* For each input. Where it has several readers, each adds its gradient to the sum of those before it in
   * backward. The last sum lies in that input's dy, where its epilogue then runs. */
  struct RunningSum {
    Tensor sum;
    void *before; /* NULL for the first */
  };
  std::vector<std::array<RunningSum, STAGE_MAX_INPUTS>> dx;
};

/* One step, or one batch of evaluation, as a layer sees it. */
struct Context {
  Plan &plan;
  const Pass &pass;
  Stream stream;
  Tensor input, targets;
  const step_args *step; /* on the device; NULL in evaluation */
  float *row_losses, *fault;

  const Tensor &x(int stage, int which = 0) const;
  const Tensor &dy(int stage) const { return pass.dy[stage]; }
  /* The rows of a stage's x or dy that its wgrad reduces over: by factors, those of every rank. */
  Tensor wgrad_operand(int stage, const Tensor &own) const;

  ForwardEpilogue forward_epilogue(int stage) const;
  /* From the gradient at a stage's output to its dy. */
  BackwardEpilogue backward_epilogue(int stage) const;
  /* Takes the gradient at one of a stage's inputs: to the dy of the stage that made it, or else to its dx. */
  BackwardEpilogue dgrad_epilogue(int stage, int which = 0) const;
  /* Where the weight gradient meets the optimiser: this applies it if the update is fused, and else stores
   * it. */
  UpdateEpilogue wgrad_epilogue(int stage) const;

  Context on(const Stream &other) const {
    return {plan, pass, other, input, targets, step, row_losses, fault};
  }
};

/* The kernels of one stage. Its constructor takes scratch with plan.allocate and names the kernels with
 * plan.note. Each call only queues work on context.stream.
 *
 * wgrad may run on a side stream beside any other layer's kernels, so those share no scratch with it. It
 * always follows this layer's dgrad, which reads the weights that it may change. */
struct Layer {
  virtual ~Layer() = default;
  /* From context.x(stage) to context.forward_epilogue(stage). */
  virtual dt_status forward(const Context &context) = 0;
  /* From context.dy(stage) to context.dgrad_epilogue(stage). Called only where plan.needs_dgrad(stage). */
  virtual dt_status dgrad(const Context &context) = 0;
  /* The gradient of every parameter, padding included, to context.wgrad_epilogue(stage). Called only where
   * plan.trains(stage). */
  virtual dt_status wgrad(const Context &) { return DT_OK; }

  /* Whether wgrad is one kernel, which heeds Stream::is_independent and gains by it. */
  bool wgrad_can_overlap = false;
};

using LayerMaker = std::unique_ptr<Layer>(Plan &plan, int stage);

/* Faster kernels for some stages. `supports` is an allow-list: it says exactly what they take, and all else
 * stays on the general path of layers/. runtime/dispatch.cu lists them. */
struct FastPath {
  bool (*supports)(const Plan &plan, int stage);
  LayerMaker *make;
};

/* Kernels that take a training step from the input to every wgrad's epilogue, in place of the layers. */
struct WholeStep {
  virtual ~WholeStep() = default;
  virtual dt_status gradients(const Context &context) = 0;
};

enum { SIDE_STREAMS = 2 };

/* When a step passed each point, in nanoseconds of %globaltimer. */
struct Timestamps {
  unsigned long long start, first_bucket, backward_end, end;
};

struct backend_executor {
  Device *device;
  const plan_layout &layout;
  const plan_spec &spec = layout.spec;
  const stage *const stages = spec.stages;
  const exchange_schedule &schedule = layout.schedule;

  dt_type type; /* of activations and their gradients */
  Loss loss;
  GatherTables gather_tables;
  Pass training, evaluation;

  /* Sums over the bunch, for the loss. Each is NULL unless needed. */
  const float *class_weights;
  BunchWeight *bunch_weights; /* [LAUNCH_MAX_STEPS] */
  float *output_sums;

  /* The kernels. */
  std::vector<std::unique_ptr<Layer>> layers;
  bool fuses_head; /* fused/head.cu runs the last stage's forward, the loss and its dgrad */
  std::shared_ptr<struct cudnn_handle> cudnn; /* NULL until a layer wants it */
  std::unique_ptr<WholeStep> whole_step;      /* or NULL */

  /* Parameters. */
  std::vector<WeightLayout> places; /* for each stage */
  Weights weights;
  Moments moment, second_moment; /* only this rank's */
  float *block_delta, *block_start;
  float *gradients; /* where a gradient goes that is not handed to its epilogue as it is computed */
  Array
      deferred; /* where gradients wait for an update that is not fused: `gradients`, or bf16 for the wire */
  struct Snapshot {
    float *parts[PART_COUNT];
    cudaEvent_t taken;
  } snapshots[SNAPSHOT_COUNT];

  /* The exchange. */
  struct InFlight {
    cudaStream_t stream;
    cudaEvent_t ended;
    collective_ticket ticket;
  };
  std::vector<InFlight> in_flight; /* for each transfer */
  struct LowHalves {
    const uint32_t *vecs; /* where each lies, with the lowest bit set if this rank owns it */
    float *sums;
    size_t count;
  } low_halves;
  std::vector<SpanTable>
      stored; /* for each bucket: this rank's parameters whose gradients wait in `deferred` */
  float *clip_scale;
  float *clip_norms; /* [ranks that share them out][buckets][CLIP_BLOCKS], and then [stages that clip by
                        Grams][tiles] */

  /* Launches. */
  Stream main; /* the device's stream of steps */
  struct Side {
    Stream stream;
    size_t workspace_bytes = BLAS_WORKSPACE_BYTES;
    bool is_busy; /* with work that `main` has not been told to wait for */
  } sides[SIDE_STREAMS];
  cudaStream_t capture, exports;
  cudaEvent_t handover;                         /* see stream_after */
  cudaGraphExec_t graphs[LAUNCH_MAX_STEPS + 1]; /* by step count, captured on first use */
  LaunchArgs *args;
  Timestamps *timestamps; /* [LAUNCH_MAX_STEPS] */
  launch_record *record;
  launch_record *collected; /* pinned, [LAUNCH_MAX_PENDING] */
  cudaEvent_t launch_ended[LAUNCH_MAX_PENDING];

  /* Evaluation. */
  Tally *tally;
  int32_t *guesses;

  /* What the plan does with a stage. */
  bool trains(int stage) const { return plan_trains(&spec) && layout.links[stage].is_trained; }
  bool needs_dgrad(int stage) const;
  /* Whether its own kernels go back through its activation and dropout. Its dy is then the gradient at its
   * output. */
  bool applies_own_slope(int stage) const { return stages[stage].kind == STAGE_BATCHNORM; }
  /* Whether its gradient's norm comes from Gram matrices (epilogue/clip.cuh). Its wgrad then waits for the
   * scale, and ends in the update. */
  bool clips_by_grams(int stage) const;
  bool fuses_update(int stage) const {
    return update_is_fused(&spec, &schedule, stage) || clips_by_grams(stage);
  }
  /* Whether the wgrads of `lower`, which needs no dgrad, and of the stage above it overlap by PDL on the main
   * stream. Neither has a dgrad left to hide behind, and this takes less time than a side stream's fork and
   * join. */
  bool overlaps_wgrads(int lower) const;
  int wgrad_rows(int stage) const;
  /* The side stream for its wgrad and update. Dense stages take them in turn: a small one's wgrad is
   * latency-bound and outlasts its dgrad, so on one stream they would queue up. Others take the first. */
  Side &side_of(int stage);
  int max_rows() const { return spec.rows > spec.eval_rows ? spec.rows : spec.eval_rows; }
  bool exchanges() const { return schedule.transfer_count > 0; }

  /* Runs a collective among the bunch_ranks, if there are any. It then takes PDL from `stream`, as the next
   * kernel would hold SMs meanwhile. Collective. */
  dt_status share_over_bunch(Stream &stream, const collective &call) const;

  /* Zeroed device memory that lives as long as the plan. A shortage gives NULL and is reported once the plan
   * is laid out, when the whole need is known. */
  void *allocate_bytes(size_t bytes);
  template <class T>
  T *allocate(size_t count) {
    return static_cast<T *>(allocate_bytes(count * sizeof(T)));
  }
  /* The same, filled with a table. */
  template <class T>
  const T *upload(const std::vector<T> &table) {
    T *memory = allocate<T>(table.size());
    if (allocation_error == cudaSuccess)
      allocation_error = cudaMemcpyAsync(memory, table.data(), table.size() * sizeof(T),
                                         cudaMemcpyHostToDevice, device->steps);
    return memory;
  }
  std::vector<void *> allocations;
  size_t bytes_needed;
  cudaError_t allocation_error;

  /* Makes the workspace at least so large on each stream that may run the stage. */
  void reserve_workspace(int stage, size_t bytes);

  /* Adds a word to plan_describe's, once. */
  void note(const std::string &word);
  std::string description;
};
