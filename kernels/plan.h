/* A plan: a net's stages made ready on one device, with all the memory that its steps need.
 *
 * One thread drives a plan. The functions marked "any thread" may be called beside it. */
#pragma once

#include "kernels/collective.h"
#include "kernels/stage.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct backend_device backend_device; /* backend.h */
typedef struct backend_plan backend_plan;

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16 } precision;

/* How the ranks combine their work; see exchange.h. All but block momentum give one rank's result. */
typedef enum { EXCHANGE_ALLREDUCE, EXCHANGE_BLOCK, EXCHANGE_FACTORS, EXCHANGE_SHARDED } exchange_kind;

/* Nothing that this points at need outlive plan_create, except the communicator's context. */
typedef struct {
  const stage *stages; /* the last has a flat output and no dropout, and every other has a reader */
  int stage_count;
  const parameter *parameters;
  int parameter_count;
  gather_spec gather;
  loss_kind loss;
  float loss_exponent; /* of LOSS_POWER: above 0 */
  optimizer optimizer;
  precision precision;
  bool general_path; /* takes none of the backend's fast paths */
  uint64_t seed;
  int bunch;                 /* the rows behind an update, over all its ranks */
  int rows;                  /* the most rows that any rank has in a step; 0 if the plan never trains */
  int eval_rows;             /* evaluation takes this many rows at a time; 0 if the plan never evaluates */
  bool snapshots;            /* it has the memory for them */
  const communicator *ranks; /* NULL for one rank */
  exchange_kind exchange;
  dt_type wire; /* DT_F32 or DT_BF16: how gradients travel */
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

/* The state starts at zero. */
dt_status plan_create(backend_device *device, const plan_spec *spec, backend_plan **plan);

/* Waits for the steps that were launched. Takes NULL. */
void plan_destroy(backend_plan *plan);

/* The kernels that the shapes and the hardware chose, as words separated by spaces. */
const char *plan_describe(const backend_plan *plan);

/* What this rank sends in a step, if the plan's exchange were `exchange`. */
dt_status plan_wire_bytes(const backend_plan *plan, exchange_kind exchange, size_t *bytes);

/* The optimiser's moments that this rank holds. */
size_t plan_optimizer_bytes(const backend_plan *plan);

dt_status plan_import(backend_plan *plan, state_part part, const float *values);

/* Queues a copy of the state as the launches so far leave it. No export of that slot may be under way.
 * Collective under EXCHANGE_SHARDED, where a plan without snapshots only sends its shares. */
dt_status plan_snapshot(backend_plan *plan, snapshot_slot slot);

/* Waits for the slot's copy, not for later launches, and reads one part. Any one thread at a time. */
dt_status plan_export(backend_plan *plan, snapshot_slot slot, state_part part, float *values);

/* Queues up to LAUNCH_MAX_STEPS steps. Results do not depend on how steps are cut into launches. Collective.
 */
dt_status plan_launch(backend_plan *plan, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]);

/* Waits for the oldest launch that has not been collected. */
dt_status plan_collect(backend_plan *plan, launch_record *record);

/* Evaluates descriptors first_row .. first_row + rows - 1 after the launches so far, and blocks. A row's
 * result does not depend on the other rows. */
dt_status plan_evaluate(backend_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                        evaluation *result);

/* Block momentum (BMUF; Chen and Huo, 2016) in its Nesterov form, with a block rate of 1. Between an end and
 * the next begin, every rank holds the same state.
 *
 *   weights += momentum * delta
 *   start = weights */
dt_status plan_block_begin(backend_plan *plan, float momentum);

/* Collective. The weights and moments become their means over the ranks, and then
 *
 *   delta = momentum * delta + weights - start */
dt_status plan_block_end(backend_plan *plan, float momentum);

#ifdef __cplusplus
}
#endif
