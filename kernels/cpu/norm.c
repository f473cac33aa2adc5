/* Batchnorm and layernorm. Both make x^ = (x - mean) * scale, with scale = 1 / sqrt(variance + epsilon), and
 * then z = weight * x^ + bias. With g = weight * dy, and means over the values that share the statistics,
 *
 *   dx = scale * (g - mean(g) - x^ mean(g x^))      dweight = sum(dy x^)      dbias = sum(dy).
 *
 * A *line* is one pixel's channels. Sums are in double, so a mean far from zero costs the variance nothing.
 */
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

static size_t channels_of(const node *n) { return (size_t)n->stage.in.channels; }

static float *vector_of(const pass *p, const node *n, int which) {
  return p->plan->state[PART_WEIGHTS] + p->plan->layout->places[n->stage.first_parameter + which].offset;
}

static float scale_of(double variance) { return (float)(1 / sqrt(variance + NORM_EPSILON)); }

/* ---- Two sums for each channel, over this rank's lines: [2][channels] doubles in each task's scratch ----
 */

static size_t scratch(const node *n) { return 2 * channels_of(n) * sizeof(double) / sizeof(float); }

static double *sums_of(const pass *p, int task_index) {
  return (void *)p->plan->workspaces[task_index].scratch;
}

static double *zeroed_sums(const stage_job *job, task self) {
  return memset(sums_of(job->pass, self.index), 0, scratch(job->node) * sizeof(float));
}

static int run_on_rows(const pass *p, const node *n, task_function *function) {
  return pass_run(p, n->units * VALUE_OPERATIONS, function, &(stage_job){p, n});
}

/* Runs tasks that each leave their sums, and returns the totals. */
static const double *sum_on_rows(const pass *p, const node *n, task_function *function) {
  double *totals = zeroed_sums(&(stage_job){p, n}, (task){0, 1});
  for (int i = 1, tasks = run_on_rows(p, n, function); i < tasks; i++)
    for (size_t k = 0; k < 2 * channels_of(n); k++) totals[k] += sums_of(p, i)[k];
  return totals;
}

/* The weight's and the bias's, which follow each other. */
static span trained_values(const pass *p, const node *n) {
  return (span){p->plan->layout->places[n->stage.first_parameter].offset, 2 * channels_of(n)};
}

static void store_gradient(const pass *p, const node *n, const double *sums) {
  span values = trained_values(p, n);
  for (size_t k = 0; k < values.count; k++) p->plan->gradient[values.first + k] = (float)sums[k];
}

static void update_if_fused(const pass *p, const node *n) {
  span values = trained_values(p, n);
  if (n->links.is_trained && n->update_is_fused) cpu_update(p, values, values.first, 1.0f);
}

/* ---- Batchnorm ---- */

/* What it keeps in n->memory. */
typedef struct {
  float *mean, *scale; /* [channels] */
  float *bunch_sums;   /* [2][channels]: those of dy x^ and of dy, over all ranks */
  float *shares;       /* for each rank: its rows, then [2][channels], its sums and its squared deviations */
} bunch_statistics;

static size_t share_floats(const node *n) { return 1 + 2 * channels_of(n); }

static size_t share_count(const cpu_plan *plan) {
  return bunch_ranks(&plan->spec) ? (size_t)plan->spec.ranks->size : 1;
}

static size_t batchnorm_memory(const cpu_plan *plan, const node *n) {
  return 4 * channels_of(n) + share_count(plan) * share_floats(n);
}

static bunch_statistics statistics_of(const node *n) {
  size_t channels = channels_of(n);
  return (bunch_statistics){n->memory, n->memory + channels, n->memory + 2 * channels,
                            n->memory + 4 * channels};
}

/* How many values each channel has in so many rows. */
static double values_in(const node *n, double rows) { return rows * n->stage.in.height * n->stage.in.width; }

VECTORIZED static void add_powers(const float *restrict x, size_t count, size_t channels,
                                  double *restrict sums) {
  for (const float *end = x + count; x < end; x += channels)
    for (size_t c = 0; c < channels; c++) sums[c] += x[c], sums[channels + c] += (double)x[c] * x[c];
}

static void powers_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  add_powers(n->input + rows.first * n->units, rows.count * n->units, channels_of(n), zeroed_sums(job, self));
}

/* Floats could not carry sums of squares. So each rank takes its own mean out first, and fills its share of a
 * sum to which the others add zeros. */
static dt_status exchange_shares(const pass *p, const node *n) {
  const communicator *ranks = bunch_ranks(&p->plan->spec);
  size_t channels = channels_of(n), floats = share_count(p->plan) * share_floats(n);
  float *shares = memset(statistics_of(n).shares, 0, floats * sizeof(float));
  float *mine = shares + (ranks ? (size_t)ranks->rank : 0) * share_floats(n);
  const double *powers = sum_on_rows(p, n, powers_task);
  mine[0] = (float)p->rows;
  for (size_t c = 0; c < channels && p->rows > 0; c++) {
    double deviations = powers[channels + c] - powers[c] * powers[c] / values_in(n, (double)p->rows);
    mine[1 + c] = (float)powers[c];
    mine[1 + channels + c] = math_positive_part((float)deviations);
  }
  return cpu_sum_over_bunch(p->plan, shares, floats);
}

/* A channel's mean over the bunch, and the sum of the squared deviations from it (Chan et al., 1979). */
static double merge_shares(const pass *p, const node *n, size_t c, double *deviations) {
  const float *shares = statistics_of(n).shares, *end = shares + share_count(p->plan) * share_floats(n);
  double mean = 0;
  for (const float *share = shares; share < end; share += share_floats(n)) mean += share[1 + c];
  mean /= values_in(n, p->step->bunch_rows);
  *deviations = 0;
  for (const float *share = shares; share < end; share += share_floats(n)) {
    double count = values_in(n, share[0]), apart = count > 0 ? share[1 + c] / count - mean : 0;
    *deviations += share[1 + channels_of(n) + c] + count * apart * apart;
  }
  return mean;
}

static dt_status measure_bunch(const pass *p, const node *n) {
  if (!n->links.is_trained) return DT_OK;
  DT_TRY(exchange_shares(p, n));
  bunch_statistics s = statistics_of(n);
  float *running_mean = vector_of(p, n, NORM_RUNNING_MEAN), *running_var = vector_of(p, n, NORM_RUNNING_VAR);
  double count = values_in(n, p->step->bunch_rows);
  for (size_t c = 0; c < channels_of(n) && count > 0; c++) {
    double deviations, mean = merge_shares(p, n, c, &deviations);
    s.mean[c] = (float)mean;
    s.scale[c] = scale_of(deviations / count);
    if (count < 2) continue;
    running_mean[c] += (float)(BATCHNORM_MOMENTUM * (mean - running_mean[c]));
    running_var[c] += (float)(BATCHNORM_MOMENTUM * (deviations / (count - 1) - running_var[c]));
  }
  return DT_OK;
}

VECTORIZED static void batchnorm_row(const pass *p, const node *n, const float *restrict x,
                                     float *restrict z) {
  const float *weight = vector_of(p, n, NORM_WEIGHT), *bias = vector_of(p, n, NORM_BIAS);
  bunch_statistics s = statistics_of(n);
  size_t channels = channels_of(n);
  for (const float *end = x + n->units; x < end; x += channels, z += channels)
    for (size_t c = 0; c < channels; c++) z[c] = (x[c] - s.mean[c]) * s.scale[c] * weight[c] + bias[c];
}

static void batchnorm_forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first, at = row * n->units; row < span_end(rows); row++, at += n->units) {
    batchnorm_row(job->pass, n, n->input + at, n->output + at);
    cpu_forward_epilogue(job->pass, n, row, (span){0, n->units});
  }
}

static void batchnorm_forward(const pass *p, const node *n) {
  bunch_statistics s = statistics_of(n);
  bool is_measured = p->step && n->links.is_trained;
  for (size_t c = 0; c < channels_of(n) && !is_measured; c++) {
    s.mean[c] = vector_of(p, n, NORM_RUNNING_MEAN)[c];
    s.scale[c] = scale_of(vector_of(p, n, NORM_RUNNING_VAR)[c]);
  }
  run_on_rows(p, n, batchnorm_forward_task);
}

VECTORIZED static void add_gradients(const node *n, span values, double *restrict sums) {
  bunch_statistics s = statistics_of(n);
  size_t channels = channels_of(n);
  for (size_t at = values.first; at < span_end(values); at += channels) {
    const float *x = n->input + at, *dy = n->dy + at;
    for (size_t c = 0; c < channels; c++)
      sums[c] += dy[c] * ((x[c] - s.mean[c]) * s.scale[c]), sums[channels + c] += dy[c];
  }
}

static void gradients_task(const void *context, task self) {
  const stage_job *job = context;
  span rows = pass_share(job->pass, self);
  add_gradients(job->node, (span){rows.first * job->node->units, rows.count * job->node->units},
                zeroed_sums(job, self));
}

/* A frozen stage's statistics do not depend on x, and its bunch_sums stay zero. */
static dt_status sum_gradients(const pass *p, const node *n) {
  if (!n->links.is_trained) return DT_OK;
  store_gradient(p, n, sum_on_rows(p, n, gradients_task));
  if (!n->below[0]) return DT_OK;
  span values = trained_values(p, n);
  float *sums =
      memcpy(statistics_of(n).bunch_sums, p->plan->gradient + values.first, values.count * sizeof *sums);
  return cpu_sum_over_bunch(p->plan, sums, values.count);
}

VECTORIZED static void batchnorm_dgrad_row(const pass *p, const node *n, size_t at, float *restrict dx) {
  const float *weight = vector_of(p, n, NORM_WEIGHT), *x = n->input + at, *dy = n->dy + at;
  bunch_statistics s = statistics_of(n);
  size_t channels = channels_of(n);
  float share = (float)(1 / values_in(n, p->step->bunch_rows));
  for (const float *end = x + n->units; x < end; x += channels, dy += channels, dx += channels)
    for (size_t c = 0; c < channels; c++) {
      float common = s.bunch_sums[channels + c] + (x[c] - s.mean[c]) * s.scale[c] * s.bunch_sums[c];
      dx[c] = s.scale[c] * weight[c] * (dy[c] - share * common);
    }
}

static void batchnorm_dgrad_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first, at = row * n->units; row < span_end(rows); row++, at += n->units) {
    batchnorm_dgrad_row(job->pass, n, at, n->below[0]->dy + at);
    cpu_backward_epilogue(job->pass, n->below[0], row, (span){0, n->units});
  }
}

static void batchnorm_backward(const pass *p, const node *n) {
  if (n->below[0]) run_on_rows(p, n, batchnorm_dgrad_task);
  update_if_fused(p, n);
}

const cpu_operation cpu_batchnorm = {.scratch = scratch,
                                     .forward = batchnorm_forward,
                                     .backward = batchnorm_backward,
                                     .memory = batchnorm_memory,
                                     .before_forward = measure_bunch,
                                     .before_backward = sum_gradients};

/* ---- Layernorm, which measures a line again in backward, while it is in cache ---- */

/* The sum of (a[c] - a_shift) * (b[c] - b_shift), in an order that does not depend on the instruction set. */
PORTABLE double sum_products(const float *a, float a_shift, const float *b, float b_shift, size_t count) {
  enum { WIDTH = 8 };
  double partials[WIDTH] = {0}, sum = 0;
  size_t c = 0;
  for (; c + WIDTH <= count; c += WIDTH)
    for (size_t k = 0; k < WIDTH; k++)
      partials[k] += (double)(a[c + k] - a_shift) * (b ? b[c + k] - b_shift : 1);
  for (; c < count; c++) sum += (double)(a[c] - a_shift) * (b ? b[c] - b_shift : 1);
  for (size_t k = 0; k < WIDTH; k++) sum += partials[k];
  return sum;
}

PORTABLE float line_mean(const float *x, size_t channels) {
  return (float)(sum_products(x, 0, NULL, 0, channels) / (double)channels);
}

PORTABLE float line_scale(const float *x, float mean, size_t channels) {
  return scale_of(sum_products(x, mean, x, mean, channels) / (double)channels);
}

VECTORIZED static void layernorm_row(const pass *p, const node *n, const float *restrict x,
                                     float *restrict z) {
  const float *weight = vector_of(p, n, NORM_WEIGHT), *bias = vector_of(p, n, NORM_BIAS);
  size_t channels = channels_of(n);
  for (const float *end = x + n->units; x < end; x += channels, z += channels) {
    float mean = line_mean(x, channels), scale = line_scale(x, mean, channels);
    for (size_t c = 0; c < channels; c++) z[c] = (x[c] - mean) * scale * weight[c] + bias[c];
  }
}

static void layernorm_forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first, at = row * n->units; row < span_end(rows); row++, at += n->units) {
    layernorm_row(job->pass, n, n->input + at, n->output + at);
    cpu_forward_epilogue(job->pass, n, row, (span){0, n->units});
  }
}

static void layernorm_forward(const pass *p, const node *n) { run_on_rows(p, n, layernorm_forward_task); }

/* Adds to the parameters' gradient, and fills the dy below if there is one. */
VECTORIZED static void layernorm_backward_row(const pass *p, const node *n, size_t row,
                                              double *restrict sums) {
  const float *weight = vector_of(p, n, NORM_WEIGHT);
  size_t channels = channels_of(n);
  for (size_t at = row * n->units; at < (row + 1) * n->units; at += channels) {
    const float *x = n->input + at, *dy = n->dy + at;
    float mean = line_mean(x, channels), scale = line_scale(x, mean, channels);
    for (size_t c = 0; c < channels; c++)
      sums[c] += dy[c] * ((x[c] - mean) * scale), sums[channels + c] += dy[c];
    if (!n->below[0]) continue;
    float *restrict g = n->below[0]->dy + at;
    for (size_t c = 0; c < channels; c++) g[c] = weight[c] * dy[c];
    float level = line_mean(g, channels);
    float slant = (float)(sum_products(g, 0, x, mean, channels) * scale / (double)channels);
    for (size_t c = 0; c < channels; c++) g[c] = scale * (g[c] - level - (x[c] - mean) * scale * slant);
  }
}

static void layernorm_backward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  double *sums = zeroed_sums(job, self);
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    layernorm_backward_row(job->pass, n, row, sums);
    if (n->below[0]) cpu_backward_epilogue(job->pass, n->below[0], row, (span){0, n->units});
  }
}

static void layernorm_backward(const pass *p, const node *n) {
  const double *sums = sum_on_rows(p, n, layernorm_backward_task);
  if (n->links.is_trained) store_gradient(p, n, sums);
  update_if_fused(p, n);
}

const cpu_operation cpu_layernorm = {
    .scratch = scratch, .forward = layernorm_forward, .backward = layernorm_backward};
