/* The CPU backend's executor, and the operations that a step is made of. step.c reads top to bottom.
 *
 * Everything is fp32 and unpadded. */
#pragma once

#include "kernels/cpu/gemm.h"

typedef struct backend_executor cpu_plan;
typedef struct pass pass;
typedef struct node node;

/* What runs a kind of stage. */
typedef struct {
  size_t (*scratch)(const node *n); /* the floats that a task needs */
  /* Fills n->output, through cpu_forward_epilogue. */
  void (*forward)(const pass *p, const node *n);
  /* From n->dy, which it may spoil: dgrad to the dy of each n->below, through cpu_backward_epilogue, and then
   * wgrad, to the update where that is fused and else to plan->gradient. */
  void (*backward)(const pass *p, const node *n);

  /* Most have none of these. */
  size_t (*memory)(const cpu_plan *plan, const node *n); /* the floats of n->memory */
  /* In training, and collective: they take the sums over the whole bunch that forward and backward need. */
  dt_status (*before_forward)(const pass *p, const node *n);
  dt_status (*before_backward)(const pass *p, const node *n);
} cpu_operation;

extern const cpu_operation cpu_dense, cpu_conv, cpu_upconv, cpu_depthwise, cpu_gru, cpu_history, cpu_pool,
    cpu_copy, cpu_batchnorm, cpu_layernorm, cpu_lrn;

/* A stage and its arrays, each of which has a row for each row of the bunch. */
struct node {
  stage stage;
  const cpu_operation *operation;
  stage_links links;
  placement matrix; /* where stage_has_weights */
  size_t biases;    /* their offset, where stage_has_bias */
  bool update_is_fused, by_factors;
  size_t inputs, units; /* the values in a row of `input` and of `output` */
  const float *input,
      *addend;   /* other stages' outputs, or the gathered rows. Only STAGE_ADD has the second */
  float *output; /* after activation and dropout */
  float *kept;   /* for the activation's slope: `output`, or an array for z */
  float *dy;
  float *memory;    /* the operation's own, and not by rows */
  int32_t *choices; /* max and stochastic pools: the input pixel that a unit took, or -1 */
  /* For each input, what takes its gradient: the stage that made it or, where that has other readers too, a
   * bare node with only a dy. NULL where none is needed. */
  const node *below[STAGE_MAX_INPUTS];
};

/* What each task has for itself. */
typedef struct {
  float *scratch;
  bool fault; /* it met a gradient that is not finite */
} workspace;

struct backend_executor {
  const plan_layout *layout;
  plan_spec spec; /* the layout's, with copies of the gather's arrays and the class weights */
  int threads;
  gemm_function *multiply; /* BLAS; or in a plan that only evaluates, whose weights are packed, packed.h */
  char description[96];

  node *nodes;
  float *gathered; /* [rows][first stage's inputs] */
  float *targets;  /* [rows][plan_frames][plan_target_floats] */
  double *row_losses;
  float frame_weight;    /* in a step that plan_weighs_frames, what each frame's loss is multiplied by */
  workspace *workspaces; /* [threads] */

  float *state[PART_COUNT]; /* NULL for a part that the plan lacks. The moments are only this rank's */
  float *snapshots[SNAPSHOT_COUNT][PART_COUNT];
  float *gradient, *block_start;

  /* The exchange. */
  uint16_t *wire;             /* the gradient in bf16, if it travels so */
  collective_ticket *tickets; /* for each transfer */
  float *norms;               /* for each rank, of its shards' gradient */
  int next_task;
  bool weights_are_whole; /* no update has come since they were shared */
  float clip_scale;
  double first_start; /* when this step's first bucket left, or 0 */

  launch_record records[LAUNCH_MAX_PENDING];

  void **owned; /* all that is freed with the plan */
  size_t owned_count;
};

/* Rows on their way through the net. */
struct pass {
  cpu_plan *plan;
  const slab *data;
  const row_descriptor *descriptors; /* [rows] */
  size_t rows;
  const step_args *step; /* NULL in evaluation */
};

/* The job of a task that works on one stage. */
typedef struct {
  const pass *pass;
  const node *node;
} stage_job;

static inline const node *plan_last_node(const cpu_plan *plan) {
  return &plan->nodes[plan->spec.stage_count - 1];
}

static inline size_t plan_most_rows(const cpu_plan *plan) {
  return (size_t)(plan->spec.rows > plan->spec.eval_rows ? plan->spec.rows : plan->spec.eval_rows);
}

/* Both of one frame. A row that is no sequence counts as one. */
static inline size_t plan_outputs(const cpu_plan *plan) {
  return (size_t)plan_last_node(plan)->stage.out.channels;
}
static inline size_t plan_target_floats(const cpu_plan *plan) {
  return plan_outputs(plan) * (size_t)loss_target_planes(plan->spec.loss);
}

static inline size_t pass_live_frames(const pass *p, size_t row) {
  const gather_spec *gather = &p->plan->spec.gather;
  return gather->is_sequence ? (size_t)sequence_live_frames(p->descriptors[row], gather->context) : 1;
}

/* Runs tasks that each take pass_share() of the rows, at a cost of `operations` a row. Returns
 * their count. */
static inline int pass_run(const pass *p, size_t operations, task_function *function, const void *job) {
  int tasks = team_tasks(p->plan->threads, p->rows * operations);
  if ((size_t)tasks > p->rows) tasks = (int)p->rows;
  team_run(p->plan->threads, tasks, function, job);
  return tasks;
}

static inline span pass_share(const pass *p, task self) {
  return span_share((span){0, p->rows}, self.index, self.count, 1);
}

/* What passing over a value costs, in multiply-adds of a GEMM. */
enum { VALUE_OPERATIONS = 16 };

/* ---- The backend's table: executor.c, state.c and step.c ---- */

placement_rule cpu_place;
dt_status cpu_create(backend_device *device, const plan_layout *layout, gemm_kernel kernel, cpu_plan **made);
void cpu_destroy(cpu_plan *plan);
const char *cpu_describe(const cpu_plan *plan);

dt_status cpu_state_import(cpu_plan *plan, state_part part, const float *values);
/* A copy of the weights with their matrices in panels (packed.h). */
void cpu_pack_weights(const cpu_plan *plan, const float *weights, float *packed);
dt_status cpu_snapshot(cpu_plan *plan, snapshot_slot slot);
dt_status cpu_snapshot_export(cpu_plan *plan, snapshot_slot slot, state_part part, float *values);
dt_status cpu_block_begin(cpu_plan *plan, float momentum);
dt_status cpu_block_end(cpu_plan *plan, float momentum);

dt_status cpu_launch(cpu_plan *plan, int slot, const slab *data, const step_args *steps, int count,
                     const float votes[LAUNCH_VOTES]);
dt_status cpu_collect(cpu_plan *plan, int slot, launch_record *record);
dt_status cpu_evaluate(cpu_plan *plan, const slab *data, int64_t first_row, int64_t rows, evaluation *result);

/* ---- gather.c ---- */

/* Fills plan->gathered, and plan->targets if the slab has targets. */
void cpu_gather(const pass *p);

/* ---- epilogue.c: inside a task, on some units of one row. ---- */

enum { DRAW_BATCH = 512 };

/* The 16-bit draws of at most DRAW_BATCH units. */
void cpu_draw(const pass *p, uint32_t tag, size_t row, span units, uint16_t draws[DRAW_BATCH]);
/* `values` is the whole row. */
void cpu_dropout(const pass *p, const dropout *d, size_t row, span units, float *values);
void cpu_activate(activation a, float *values, size_t count);
/* Multiplies `dy` by the activation's slope, which follows from `kept` times `scale`. */
void cpu_activation_slope(activation a, const float *kept, float scale, float *dy, size_t count);
/* Turns z, in n->output, into the stage's output: activation, then dropout. */
void cpu_forward_epilogue(const pass *p, const node *n, size_t row, span units);
/* Takes the gradient at the stage's output, in n->dy, back through dropout and activation. */
void cpu_backward_epilogue(const pass *p, const node *n, size_t row, span units);
void cpu_add(float *sums, const float *values, size_t count);

/* ---- dense.c, copy.c ---- */

/* The wgrad of a stage that goes by factors, over every rank's rows. */
void cpu_dense_wgrad_of_bunch(const pass *p, const node *n);

/* Makes the dy of a stage with several readers, from the dx of each. */
void cpu_sum_readers(const pass *p, const node *n);

/* ---- sequence.c ---- */

/* Zeroes the frames of the stage's input that are not live. */
void cpu_clear_dead_frames(const pass *p, const node *n);

/* ---- loss.c ---- */

/* Applies the last activation and returns the loss summed over the rows, or 0 without targets. In training it
 * also fills the last node's dy, times the row weight. */
double cpu_loss(const pass *p);
/* After the gather, where plan_weighs_targets. */
void cpu_weigh_targets(const pass *p);
/* Finds plan->frame_weight. Collective. */
dt_status cpu_weigh_frames(const pass *p);
/* After cpu_loss, for LOSS_LIKELIHOOD: finishes the last node's dy. Collective. */
dt_status cpu_scale_by_likelihood(const pass *p);

/* ---- update.c ---- */

/* Inside a task: updates some values of one parameter from their gradient. */
void cpu_update_now(const pass *p, task self, span values, const float *gradient, parameter_role role);
/* Updates any stretch of the parameters from plan->gradient times `scale`. Its moments start at `moments`. */
void cpu_update(const pass *p, span values, size_t moments, float scale);
/* The sum of the squares of a stretch of plan->gradient, whatever the thread count. */
double cpu_gradient_squares(const cpu_plan *plan, span values);

/* ---- exchange.c. All are collective. ---- */

/* Runs the schedule's tasks up to those of `time`. */
dt_status cpu_exchange_until(const pass *p, int time);
/* Runs the tasks that share the weights, and no others. */
dt_status cpu_exchange_weights(cpu_plan *plan);
/* Adds the sums of the other bunch_ranks. */
dt_status cpu_sum_over_bunch(const cpu_plan *plan, float *sums, size_t count);
/* Runs a collective on floats, if there are ranks. */
dt_status cpu_collective(const cpu_plan *plan, collective_kind kind, void *floats, size_t count);
