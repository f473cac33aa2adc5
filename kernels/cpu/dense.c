/* A dense stage is three GEMMs over x [rows][inputs], w [units][inputs] and dy [rows][units]:
 *
 *   forward  z = x w' + biases      dgrad  dx = dy w      wgrad  dw = dy' x
 *
 * In a sequence, each frame is a row of those. */
#include "kernels/cpu/executor.h"

/* A fused update takes wgrad in tiles of this size, each while it is in cache. */
enum { WGRAD_UNITS = 192, WGRAD_INPUTS = 512 };

typedef struct {
  const pass *pass;
  const node *node;
  gemm dw; /* its k is the rows */
} wgrad_job;

static size_t units_of(const node *n) { return (size_t)n->matrix.rows; }
static size_t inputs_of(const node *n) { return (size_t)n->matrix.pitch; }
static size_t frames_of(const node *n) { return (size_t)n->stage.out.height; }
static size_t gemm_rows(const pass *p, const node *n) { return p->rows * frames_of(n); }

/* Some columns of a GEMM's row, as units of the pass's row. */
static span units_at(const node *n, size_t row, size_t width, span columns) {
  return (span){row % frames_of(n) * width + columns.first, columns.count};
}

static size_t scratch(const node *n) {
  return (units_of(n) < WGRAD_UNITS ? units_of(n) : WGRAD_UNITS) * WGRAD_INPUTS;
}

static void run_gemm(const pass *p, const node *n, size_t rows, task_function *function, const void *job) {
  int threads = p->plan->threads;
  team_run(threads, team_tasks(threads, (rows + VALUE_OPERATIONS) * inputs_of(n) * units_of(n)), function,
           job);
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  const float *parameters = job->pass->plan->state[PART_WEIGHTS];
  gemm z = {
      {n->input, inputs_of(n), false}, {parameters + n->matrix.offset, inputs_of(n), true}, inputs_of(n)};
  tile t = tile_share((tile){{0, gemm_rows(job->pass, n)}, {0, units_of(n)}}, self);
  float *corner = n->output + t.rows.first * units_of(n) + t.columns.first;
  bool has_bias = stage_has_bias(&n->stage);
  for (size_t row = 0; row < t.rows.count && has_bias; row++)
    memcpy(corner + row * units_of(n), parameters + n->biases + t.columns.first,
           t.columns.count * sizeof(float));
  job->pass->plan->multiply(&z, t, corner, units_of(n), has_bias);
  for (size_t row = t.rows.first; row < span_end(t.rows); row++)
    cpu_forward_epilogue(job->pass, n, row / frames_of(n), units_at(n, row, units_of(n), t.columns));
}

static void forward(const pass *p, const node *n) {
  run_gemm(p, n, gemm_rows(p, n), forward_task, &(stage_job){p, n});
}

static void dgrad_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node, *below = n->below[0];
  const float *weights = job->pass->plan->state[PART_WEIGHTS] + n->matrix.offset;
  gemm dx = {{n->dy, units_of(n), false}, {weights, inputs_of(n), false}, units_of(n)};
  tile t = tile_share((tile){{0, gemm_rows(job->pass, n)}, {0, inputs_of(n)}}, self);
  job->pass->plan->multiply(&dx, t, below->dy + t.rows.first * inputs_of(n) + t.columns.first, inputs_of(n),
                            false);
  for (size_t row = t.rows.first; row < span_end(t.rows); row++)
    cpu_backward_epilogue(job->pass, below, row / frames_of(n), units_at(n, row, inputs_of(n), t.columns));
}

static void bias_gradient(const wgrad_job *job, task self) {
  const node *n = job->node;
  span units = span_share((span){0, units_of(n)}, self.index, self.count, 16);
  span biases = {n->biases + units.first, units.count};
  float *sums = job->pass->plan->gradient + biases.first;
  memset(sums, 0, units.count * sizeof *sums);
  for (size_t row = 0; row < job->dw.k; row++)
    cpu_add(sums, job->dw.a.values + row * units_of(n) + units.first, units.count);
  if (n->update_is_fused) cpu_update_now(job->pass, self, biases, sums, PARAMETER_VECTOR);
}

/* Fused with the update, the gradient never reaches main memory. */
static void wgrad_tile(const wgrad_job *job, tile t, task self) {
  const node *n = job->node;
  size_t corner = n->matrix.offset + t.rows.first * inputs_of(n) + t.columns.first;
  if (!n->update_is_fused) {
    job->pass->plan->multiply(&job->dw, t, job->pass->plan->gradient + corner, inputs_of(n), false);
    return;
  }
  float *dw = job->pass->plan->workspaces[self.index].scratch;
  job->pass->plan->multiply(&job->dw, t, dw, t.columns.count, false);
  for (size_t row = 0; row < t.rows.count; row++)
    cpu_update_now(job->pass, self, (span){corner + row * inputs_of(n), t.columns.count},
                   dw + row * t.columns.count, PARAMETER_MATRIX);
}

/* BLAS rounds by the shape of its tile. By factors every rank must come to the same bits, whatever its thread
 * count, so the tiles are cut from the whole matrix and dealt out in turn. */
static void wgrad_task(const void *context, task self) {
  const wgrad_job *job = context;
  const node *n = job->node;
  if (stage_has_bias(&n->stage)) bias_gradient(job, self);
  tile whole = {{0, units_of(n)}, {0, inputs_of(n)}}, share = n->by_factors ? whole : tile_share(whole, self);
  if (!n->by_factors && !n->update_is_fused) {
    wgrad_tile(job, share, self);
    return;
  }
  int turn = 0;
  SPAN_EACH(units, share.rows, WGRAD_UNITS) {
    SPAN_EACH(inputs, share.columns, WGRAD_INPUTS) {
      if (!n->by_factors || turn++ % self.count == self.index) wgrad_tile(job, (tile){units, inputs}, self);
    }
  }
}

static void wgrad(const pass *p, const node *n, const float *x, const float *dy, size_t rows) {
  run_gemm(p, n, rows, wgrad_task,
           &(wgrad_job){p, n, {{dy, units_of(n), true}, {x, inputs_of(n), false}, rows}});
}

void cpu_dense_wgrad_of_bunch(const pass *p, const node *n) {
  const plan_spec *spec = &p->plan->spec;
  size_t before = (size_t)spec->rows * (size_t)spec->ranks->rank;
  wgrad(p, n, n->input - before * inputs_of(n), n->dy - before * units_of(n),
        (size_t)spec->rows * (size_t)spec->ranks->size);
}

/* dgrad comes first, while the weights are still those that forward used. */
static void backward(const pass *p, const node *n) {
  if (n->below[0]) run_gemm(p, n, gemm_rows(p, n), dgrad_task, &(stage_job){p, n});
  if (n->links.is_trained && !n->by_factors) wgrad(p, n, n->input, n->dy, gemm_rows(p, n));
}

const cpu_operation cpu_dense = {.scratch = scratch, .forward = forward, .backward = backward};
