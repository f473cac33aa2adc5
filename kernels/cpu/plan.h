/* The CPU backend's plan, and the operations that a step is made of. step.c reads top to bottom.
 *
 * Everything is fp32 and unpadded. Parameters lie stage after stage, each matrix followed by its biases. */
#pragma once

#include "kernels/cpu/team.h"
#include "kernels/placement.h"

/* A stage and its arrays, each of which has a row for each row of the bunch. */
typedef struct node {
  stage stage;
  placement place;
  size_t inputs, units;      /* the values in a row of `input` and of `output` */
  const float *input;        /* the output of the stage before, or the gathered rows */
  float *output;             /* after activation and dropout */
  float *error;              /* the gradient of the loss at the activation's input */
  int32_t *choices;          /* max and stochastic pools: the input pixel that a unit took, or -1 */
  const struct node *before; /* where the error goes next; NULL if no weights lie that way */
} node;

/* What each task has for itself. */
typedef struct {
  float *scratch;
  bool fault; /* it met a gradient that is not finite */
} workspace;

/* The gradient's sums under way: a queue of stretches of the parameters. */
typedef struct {
  span buckets[EXCHANGE_MAX_STARTED];
  int started, finished; /* counts in this step */
  size_t unsent;         /* backward fills the gradient from its end, and all from here on has been sent */
  double first_start;    /* when this step's first sum began */
} bucket_queue;

struct backend_plan {
  plan_spec spec; /* its pointers lead to the plan's own copies */
  backend_exchange exchange;
  int threads;
  char description[96];

  node *nodes;
  placement *places;
  activation last_activation; /* the loss applies it, and so the last node has none */
  float *gathered;            /* [rows][first stage's inputs] */
  float *targets;             /* [rows][outputs] */
  double *row_losses;
  workspace *workspaces; /* [threads] */

  size_t parameters;
  float *state[PART_COUNT]; /* NULL for a part that the plan lacks */
  float *snapshots[SNAPSHOT_COUNT][PART_COUNT];
  float *gradient, *block_start;
  uint16_t *wire; /* the gradient in bf16, if it travels so */
  bucket_queue queue;

  launch_record records[LAUNCH_MAX_PENDING];
  uint64_t launched, collected;

  void **owned; /* all that is freed with the plan */
  size_t owned_count;
};

/* Rows on their way through the net. */
typedef struct {
  backend_plan *plan;
  const slab *data;
  const row_descriptor *descriptors; /* [rows] */
  size_t rows;
  const step_args *step; /* NULL in evaluation */
} pass;

/* The job of a task that works on one stage. */
typedef struct {
  const pass *pass;
  const node *node;
} stage_job;

static inline const node *plan_last_node(const backend_plan *plan) {
  return &plan->nodes[plan->spec.stage_count - 1];
}

/* Under block momentum there are ranks, but gradients stay where they are. */
static inline bool plan_sums_gradients(const backend_plan *plan) {
  return plan->spec.exchange && !plan->spec.block_momentum && plan->spec.update != UPDATE_FUSED;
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

/* What passing over a value costs, in multiply-adds of a matrix product. */
enum { VALUE_OPERATIONS = 16 };

/* ---- plan.c ---- */

dt_status cpu_plan_create(backend_device *device, const plan_spec *spec, backend_plan **made);
void cpu_plan_destroy(backend_plan *plan);
const char *cpu_plan_describe(const backend_plan *plan);
dt_status cpu_state_import(backend_plan *plan, state_part part, const float *values);
dt_status cpu_snapshot(backend_plan *plan, snapshot_slot slot);
dt_status cpu_snapshot_export(backend_plan *plan, snapshot_slot slot, state_part part, float *values);

/* ---- step.c ---- */

dt_status cpu_launch(backend_plan *plan, const slab *data, const step_args *steps, int count,
                     const float votes[LAUNCH_VOTES]);
dt_status cpu_collect(backend_plan *plan, launch_record *record);
dt_status cpu_evaluate(backend_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                       evaluation *result);

/* ---- gather.c ---- */

/* Fills plan->gathered, and plan->targets if the slab has targets. */
void cpu_gather(const pass *p);

/* ---- elementwise.c: inside a task, on some units of one row. `units.first` is a multiple of 8. ---- */

enum { DRAW_BATCH = 512 };

/* The 16-bit draws of at most DRAW_BATCH units. */
void cpu_draw(const pass *p, uint32_t tag, size_t row, span units, uint16_t draws[DRAW_BATCH]);
/* `values` is the whole row. */
void cpu_dropout(const pass *p, const dropout *d, size_t row, span units, float *values);
void cpu_activate(activation kind, float *values, size_t count);
/* Multiplies errors by the activation's slope, which follows from its outputs. Those are `outputs`
 * times `scale`. */
void cpu_activation_slope(activation kind, const float *outputs, float scale, float *errors, size_t count);
/* Turns the operation's result, in n->output, into the stage's: activation, then dropout. */
void cpu_finish_output(const pass *p, const node *n, size_t row, span units);
/* Takes the error at the stage's output, in n->error, back through dropout and activation. */
void cpu_finish_error(const pass *p, const node *n, size_t row, span units);
void cpu_add(float *sums, const float *values, size_t count);

/* ---- dense.c, conv.c, pool.c ----
 * Forward fills n->output. Backward reads n->error, fills n->before->error, and then hands the gradient of
 * its parameters, last to first, to cpu_gradient_ready. `scratch` is the floats that a task needs. */

size_t cpu_dense_scratch(const node *n);
void cpu_dense_forward(const pass *p, const node *n);
dt_status cpu_dense_backward(const pass *p, const node *n);

size_t cpu_conv_scratch(const node *n);
void cpu_conv_forward(const pass *p, const node *n);
dt_status cpu_conv_backward(const pass *p, const node *n);

/* Every stage without weights. */
size_t cpu_pool_scratch(const node *n);
void cpu_pool_forward(const pass *p, const node *n);
void cpu_pool_backward(const pass *p, const node *n);

/* ---- loss.c ---- */

/* Applies the last activation and returns the loss summed over the rows, or 0 without targets. In training it
 * also fills the last node's error, times the row weight. */
double cpu_loss(const pass *p);

/* ---- update.c ---- */

/* Inside a task: updates some weights or some biases from their gradient. */
void cpu_update_now(const pass *p, task self, span parameters, const float *gradient, bool are_weights);
/* Updates any stretch of the parameters from plan->gradient times `scale`. */
void cpu_update(const pass *p, span parameters, float scale);
/* What clipping multiplies plan->gradient by. */
float cpu_clip_scale(const backend_plan *plan);

/* ---- exchange.c ---- */

void cpu_gradient_begin(backend_plan *plan);
/* Says that plan->gradient is complete from `first` to its end, and may start a sum. Collective. */
dt_status cpu_gradient_ready(const pass *p, size_t first);
/* Ends the sums, and makes the updates that backward did not. Collective. */
dt_status cpu_gradient_end(const pass *p);
/* Sums over the ranks, if there are any, and waits. Collective. */
dt_status cpu_sum_over_ranks(backend_plan *plan, void *floats, size_t count);
dt_status cpu_block_begin(backend_plan *plan, float momentum);
dt_status cpu_block_end(backend_plan *plan, float momentum);
