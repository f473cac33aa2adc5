/* Dense stages: output[rows][units] = input[rows][inputs] weights[units][inputs]' + biases. */
#include "kernels/cpu/plan.h"
#include "kernels/cpu/product.h"

#include <string.h>

enum {
  /* A fused update makes the weights' gradient in tiles of this size, and uses each while it is in cache. */
  FUSED_ROWS = 192,
  FUSED_COLUMNS = 512,
  /* When gradients are summed over ranks, a large matrix goes in slices, so that its own sum overlaps it. */
  SLICE_PARAMETERS = 1 << 21,
};

/* The gradient of some rows of the weights, and of all biases along with the last row. */
typedef struct {
  const pass *pass;
  const node *node;
  span units;
} gradient_job;

size_t cpu_dense_scratch(const node *n) {
  return (n->units < FUSED_ROWS ? n->units : FUSED_ROWS) * FUSED_COLUMNS;
}

static void run_product(const pass *p, const node *n, size_t units, task_function *function,
                        const void *job) {
  int threads = p->plan->threads;
  team_run(threads, team_tasks(threads, (p->rows + VALUE_OPERATIONS) * n->inputs * units), function, job);
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  const float *parameters = job->pass->plan->state[PART_WEIGHTS];
  product outputs = {
      {n->input, n->inputs, false}, {parameters + n->place.weights, n->inputs, true}, n->inputs};
  tile t = tile_share((tile){{0, job->pass->rows}, {0, n->units}}, self);
  float *corner = n->output + t.rows.first * n->units + t.columns.first;
  for (size_t row = 0; row < t.rows.count; row++)
    memcpy(corner + row * n->units, parameters + n->place.biases + t.columns.first,
           t.columns.count * sizeof(float));
  product_tile(&outputs, t, corner, n->units, true);
  for (size_t row = t.rows.first; row < span_end(t.rows); row++)
    cpu_finish_output(job->pass, n, row, t.columns);
}

void cpu_dense_forward(const pass *p, const node *n) {
  run_product(p, n, n->units, forward_task, &(stage_job){p, n});
}

static void input_error_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  const float *weights = job->pass->plan->state[PART_WEIGHTS] + n->place.weights;
  product errors = {{n->error, n->units, false}, {weights, n->inputs, false}, n->units};
  tile t = tile_share((tile){{0, job->pass->rows}, {0, n->inputs}}, self);
  product_tile(&errors, t, n->before->error + t.rows.first * n->inputs + t.columns.first, n->inputs, false);
  for (size_t row = t.rows.first; row < span_end(t.rows); row++)
    cpu_finish_error(job->pass, n->before, row, t.columns);
}

static void bias_gradient(const pass *p, const node *n, task self) {
  span units = span_share((span){0, n->units}, self.index, self.count, 16);
  span biases = {n->place.biases + units.first, units.count};
  float *sums = p->plan->gradient + biases.first;
  memset(sums, 0, units.count * sizeof *sums);
  for (size_t row = 0; row < p->rows; row++)
    cpu_add(sums, n->error + row * n->units + units.first, units.count);
  if (p->plan->spec.update == UPDATE_FUSED) cpu_update_now(p, self, biases, sums, false);
}

/* The gradient never reaches main memory. */
static void update_by_tiles(const pass *p, const node *n, const product *gradient, tile share, task self) {
  float *scratch = p->plan->workspaces[self.index].scratch;
  SPAN_EACH(units, share.rows, FUSED_ROWS) {
    SPAN_EACH(inputs, share.columns, FUSED_COLUMNS) {
      product_tile(gradient, (tile){units, inputs}, scratch, inputs.count, false);
      for (size_t row = 0; row < units.count; row++) {
        span weights = {n->place.weights + (units.first + row) * n->inputs + inputs.first, inputs.count};
        cpu_update_now(p, self, weights, scratch + row * inputs.count, true);
      }
    }
  }
}

static void gradient_task(const void *context, task self) {
  const gradient_job *job = context;
  const pass *p = job->pass;
  const node *n = job->node;
  if (span_end(job->units) == n->units) bias_gradient(p, n, self);
  product gradient = {{n->error, n->units, true}, {n->input, n->inputs, false}, p->rows};
  tile t = tile_share((tile){job->units, {0, n->inputs}}, self);
  if (p->plan->spec.update == UPDATE_FUSED) {
    update_by_tiles(p, n, &gradient, t, self);
  } else {
    float *matrix = p->plan->gradient + n->place.weights;
    product_tile(&gradient, t, matrix + t.rows.first * n->inputs + t.columns.first, n->inputs, false);
  }
}

dt_status cpu_dense_backward(const pass *p, const node *n) {
  /* First, while the weights are still those that the forward pass used. */
  if (n->before) run_product(p, n, n->units, input_error_task, &(stage_job){p, n});
  int slices = plan_sums_gradients(p->plan) ? (int)((n->units * n->inputs - 1) / SLICE_PARAMETERS) + 1 : 1;
  for (int slice = slices - 1; slice >= 0; slice--) {
    span units = span_share((span){0, n->units}, slice, slices, 1);
    run_product(p, n, units.count, gradient_task, &(gradient_job){p, n, units});
    DT_TRY(cpu_gradient_ready(p, n->place.weights + units.first * n->inputs));
  }
  return DT_OK;
}
