/* A convolution with a group for each channel. Its GEMMs would have one column, so it is computed directly,
 * with inner loops along a pixel's channels. A task holds the weights, or their gradient, as [tap][channel].
 */
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

/* The taps, and then the biases. */
static size_t scratch(const node *n) { return n->matrix.size + (size_t)n->matrix.rows; }

/* All three passes are sums of products of x, z and w at one tap. Each adds to one of them. */
typedef enum { INTO_Z, INTO_X, INTO_W } direction;

PORTABLE void add_products(float *restrict sums, const float *restrict a, const float *restrict b,
                           size_t count) {
  for (size_t c = 0; c < count; c++) sums[c] += a[c] * b[c];
}

/* Over the first `count` channels of one row. */
VECTORIZED static void slide(const stage *s, direction into, float *x, float *z, float *w, size_t count) {
  const window *win = &s->window;
  size_t channels = (size_t)s->in.channels;
  for (int pixel = 0; pixel < s->out.height * s->out.width; pixel++, z += channels) {
    int top = pixel / s->out.width * win->stride_y - win->pad_y,
        left = pixel % s->out.width * win->stride_x - win->pad_x;
    float *tap = w;
    for (int y = top; y < top + win->height * win->dilation_y; y += win->dilation_y)
      for (int at = left; at < left + win->width * win->dilation_x; at += win->dilation_x, tap += channels) {
        if (y < 0 || y >= s->in.height || at < 0 || at >= s->in.width) continue;
        float *cell = x + (size_t)(y * s->in.width + at) * channels;
        switch (into) {
        case INTO_Z: add_products(z, cell, tap, count); break;
        case INTO_X: add_products(cell, z, tap, count); break;
        case INTO_W: add_products(tap, cell, z, count); break;
        }
      }
  }
}

/* Packing for evaluation leaves a group of one row as it is. */
static float *weights_by_tap(const stage_job *job, task self) {
  const placement *matrix = &job->node->matrix;
  const float *weights = job->pass->plan->state[PART_WEIGHTS] + matrix->offset;
  float *by_tap = job->pass->plan->workspaces[self.index].scratch;
  for (int c = 0; c < matrix->rows; c++)
    for (int tap = 0; tap < matrix->pitch; tap++) by_tap[tap * matrix->rows + c] = *weights++;
  return by_tap;
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  size_t channels = (size_t)n->matrix.rows;
  float *weights = weights_by_tap(job, self);
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    float *z = memset(n->output + row * n->units, 0, n->units * sizeof *z);
    for (size_t at = 0; at < n->units && stage_has_bias(&n->stage); at += channels)
      memcpy(z + at, job->pass->plan->state[PART_WEIGHTS] + n->biases, channels * sizeof *z);
    slide(&n->stage, INTO_Z, (float *)n->input + row * n->inputs, z, weights, channels);
    cpu_forward_epilogue(job->pass, n, row, (span){0, n->units});
  }
}

static void dgrad_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  float *weights = weights_by_tap(job, self);
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    float *dx = memset(n->below[0]->dy + row * n->inputs, 0, n->inputs * sizeof *dx);
    slide(&n->stage, INTO_X, dx, n->dy + row * n->units, weights, (size_t)n->matrix.rows);
    cpu_backward_epilogue(job->pass, n->below[0], row, (span){0, n->inputs});
  }
}

/* A task takes some channels of all rows. It sums a row at a time, so that rounding does not pile up. */
static void wgrad_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  size_t channels = (size_t)n->matrix.rows, taps = (size_t)n->matrix.pitch;
  span mine = span_share((span){0, channels}, self.index, self.count, 16);
  float *sums = job->pass->plan->workspaces[self.index].scratch, *bias_sums = sums + n->matrix.size;
  float *dw = job->pass->plan->gradient + n->matrix.offset + mine.first * taps;
  float *dbias = stage_has_bias(&n->stage) ? job->pass->plan->gradient + n->biases + mine.first : NULL;
  memset(dw, 0, mine.count * taps * sizeof *dw);
  if (dbias) memset(dbias, 0, mine.count * sizeof *dbias);
  for (size_t row = 0; row < job->pass->rows && mine.count > 0; row++) {
    float *dy = n->dy + row * n->units + mine.first;
    memset(sums, 0, scratch(n) * sizeof *sums);
    slide(&n->stage, INTO_W, (float *)n->input + row * n->inputs + mine.first, dy, sums, mine.count);
    for (size_t i = 0; i < mine.count * taps; i++) dw[i] += sums[i % taps * channels + i / taps];
    if (!dbias) continue;
    for (size_t at = 0; at < n->units; at += channels) cpu_add(bias_sums, dy + at, mine.count);
    cpu_add(dbias, bias_sums, mine.count);
  }
}

static size_t row_operations(const node *n) { return n->units * (size_t)n->matrix.pitch * 4; }

static void forward(const pass *p, const node *n) {
  pass_run(p, row_operations(n), forward_task, &(stage_job){p, n});
}

static void backward(const pass *p, const node *n) {
  int threads = p->plan->threads;
  if (n->below[0]) pass_run(p, row_operations(n), dgrad_task, &(stage_job){p, n});
  if (!n->links.is_trained) return;
  team_run(threads, team_tasks(threads, p->rows * row_operations(n)), wgrad_task, &(stage_job){p, n});
  span values = {n->matrix.offset, stage_has_bias(&n->stage) ? scratch(n) : n->matrix.size};
  if (n->update_is_fused) cpu_update(p, values, values.first, 1.0f);
}

const cpu_operation cpu_depthwise = {.scratch = scratch, .forward = forward, .backward = backward};
