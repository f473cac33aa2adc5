/* What a plan (plan.h) is made from, what it holds and what it reports: all that backends share with callers.
 */
#pragma once

#include "kernels/collective.h"
#include "kernels/stage.h"

typedef struct backend_device backend_device; /* backend.h */
typedef struct backend_plan backend_plan;     /* plan.h */

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16 } precision;

/* How the ranks combine their work; see exchange.h. All but block momentum give one rank's result. */
typedef enum { EXCHANGE_ALLREDUCE, EXCHANGE_BLOCK, EXCHANGE_FACTORS, EXCHANGE_SHARDED } exchange_kind;

/* Which of a GPU's convolutions cuDNN takes, as a fast path. Only tests and benchmarks ask for the last two.
 */
typedef enum { CUDNN_USE_IF_FASTER, CUDNN_USE_NEVER, CUDNN_USE_ALWAYS } cudnn_use;

/* Nothing that this points at need outlive plan_create, except the communicator's context and `weights_of`.
 */
typedef struct {
  const stage *stages; /* the last has a flat output and no dropout, and every other has a reader */
  int stage_count;
  const parameter *parameters;
  int parameter_count;
  gather_spec gather;
  loss_kind loss;
  float loss_exponent; /* of LOSS_POWER and LOSS_LIKELIHOOD: above 0 */
  /* In training only; see loss.h. */
  float label_smoothing;      /* with LOSS_XENT */
  const float *class_weights; /* NULL, or [outputs] with LOSS_XENT, or [2] with LOSS_BCE and one output */
  optimizer optimizer;
  precision precision;
  bool general_path; /* takes none of the backend's fast paths */
  cudnn_use cudnn;
  uint64_t seed;
  int bunch;                 /* the rows behind an update, over all its ranks */
  int rows;                  /* the most rows that any rank has in a step; 0 if the plan never trains */
  int eval_rows;             /* evaluation takes this many rows at a time; 0 if the plan never evaluates */
  bool carries;              /* a plan that only evaluates takes sentences in pieces: see sequence.h */
  bool snapshots;            /* it has the memory for them */
  const communicator *ranks; /* NULL for one rank */
  exchange_kind exchange;
  dt_type wire; /* DT_F32 or DT_BF16: how gradients travel */
  /* NULL, or a plan of the same stages whose weights this one reads in place of its own. Both only evaluate,
   * on the host. */
  const backend_plan *weights_of;
} plan_spec;

/* The arrays that make up a run's state. Outside a backend each is laid out as parameter.h says. */
typedef enum {
  PART_WEIGHTS,
  PART_MOMENT,        /* SGD's velocity, with has_momentum, or AdamW's first moment */
  PART_SECOND_MOMENT, /* AdamW */
  PART_BLOCK_DELTA,   /* block momentum */
  PART_COUNT,
} state_part;

static inline bool part_is_moment(state_part part) {
  return part == PART_MOMENT || part == PART_SECOND_MOMENT;
}

static inline bool plan_trains(const plan_spec *spec) { return spec->rows > 0; }

/* Those over which batchnorm and the loss sum, or NULL where this rank's rows are a bunch of their own. */
static inline const communicator *bunch_ranks(const plan_spec *spec) {
  return spec->exchange == EXCHANGE_BLOCK ? NULL : spec->ranks;
}

/* Whether training changes the gathered targets. */
static inline bool plan_weighs_targets(const plan_spec *spec) {
  return spec->loss == LOSS_XENT && (spec->label_smoothing > 0 || spec->class_weights);
}

static inline bool plan_has_part(const plan_spec *spec, state_part part) {
  bool trains = plan_trains(spec), adamw = spec->optimizer.kind == OPTIMIZER_ADAMW;
  if (part == PART_MOMENT) return trains && (adamw || spec->optimizer.has_momentum);
  if (part == PART_SECOND_MOMENT) return trains && adamw;
  return part == PART_WEIGHTS || (trains && spec->exchange == EXCHANGE_BLOCK);
}

/* Copies of the state that stay on the device, so that taking one costs a step almost nothing. */
typedef enum {
  SNAPSHOT_STATE, /* every part */
  SNAPSHOT_BEST,  /* the weights alone */
  SNAPSHOT_COUNT,
} snapshot_slot;

static inline bool snapshot_has_part(const plan_spec *spec, snapshot_slot slot, state_part part) {
  return slot == SNAPSHOT_STATE ? plan_has_part(spec, part) : part == PART_WEIGHTS;
}

enum {
  LAUNCH_MAX_STEPS = 64,
  LAUNCH_MAX_PENDING = 4, /* launched and not yet collected */
  LAUNCH_VOTES = 4,
};

/* What a launch reports, summed over the ranks, so that all of them read the same. Floats only. */
typedef struct {
  float votes[LAUNCH_VOTES];      /* the hosts' own, passed through */
  float loss[LAUNCH_MAX_STEPS];   /* each step's sum over its rows */
  float faults[LAUNCH_MAX_STEPS]; /* not zero where a step met a gradient that is not finite */
  /* Seconds over the launch's steps; zero unless every step has collectives. */
  float compute_seconds; /* from a step's start to the end of backward */
  float exposed_seconds; /* from there to the step's end */
  float overlap_seconds; /* from the first bucket's start to the end of backward */
} launch_record;

/* The result of evaluating rows. */
typedef struct {
  double loss;      /* summed over the rows, eval_rows at a time in order; 0 without targets */
  int64_t wrong;    /* rows whose guess is not their class label */
  float *outputs;   /* in: NULL, or host memory for [rows][outputs] */
  int32_t *guesses; /* in: NULL, or host memory for each row's class: its first largest output, or y > 0.5 */
} evaluation;
