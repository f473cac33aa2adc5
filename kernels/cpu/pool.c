/* Pools. Each task takes whole rows, so overlapping windows add their gradients in a fixed order. Inner loops
 * run along a pixel's channels. */
#include "base/random.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

/* The cells of a window that lie inside the image. */
typedef struct {
  int top, bottom, left, right; /* `bottom` and `right` lie just outside */
  int width;                    /* the image's */
  size_t channels;
} cells;

PORTABLE cells cells_at(const stage *s, int y, int x) {
  const window *w = &s->window;
  int top = y * w->stride_y - w->pad_y, bottom = top + w->height;
  int left = x * w->stride_x - w->pad_x, right = left + w->width;
  return (cells){top < 0 ? 0 : top,   bottom < s->in.height ? bottom : s->in.height,
                 left < 0 ? 0 : left, right < s->in.width ? right : s->in.width,
                 s->in.width,         (size_t)s->in.channels};
}

/* Goes through the cells in row order, with `pixel` the number of each in the image. */
#define CELLS_EACH(w)                                                                                        \
  for (int line = (w).top * (w).width; line < (w).bottom * (w).width; line += (w).width)                     \
    for (int pixel = line + (w).left; pixel < line + (w).right; pixel++)

PORTABLE void average(cells w, float share, const float *restrict image, float *restrict out) {
  for (size_t c = 0; c < w.channels; c++) out[c] = 0.0f;
  CELLS_EACH(w) {
    const float *cell = image + (size_t)pixel * w.channels;
    for (size_t c = 0; c < w.channels; c++) out[c] += cell[c] * share;
  }
}

/* A NaN wins, as in PyTorch. */
PORTABLE void maximum(cells w, const float *restrict image, float *restrict out, int32_t *restrict choice) {
  for (size_t c = 0; c < w.channels; c++) choice[c] = -1;
  CELLS_EACH(w) {
    const float *cell = image + (size_t)pixel * w.channels;
    for (size_t c = 0; c < w.channels; c++) {
      bool wins = (choice[c] < 0) | (cell[c] > out[c]) | (cell[c] != cell[c]);
      out[c] = wins ? cell[c] : out[c];
      choice[c] = wins ? pixel : choice[c];
    }
  }
}

PORTABLE void sum_positive_parts(cells w, const float *restrict image, float *restrict sums) {
  for (size_t c = 0; c < w.channels; c++) sums[c] = 0.0f;
  CELLS_EACH(w) {
    const float *cell = image + (size_t)pixel * w.channels;
    for (size_t c = 0; c < w.channels; c++) sums[c] += math_positive_part(cell[c]);
  }
}

/* Stochastic pooling in training. `out` arrives holding each unit's draw as a fraction. */
PORTABLE void pick(cells w, const float *restrict image, float *restrict out, int32_t *restrict choice,
                   float *restrict marks, float *restrict running) {
  sum_positive_parts(w, image, marks);
  for (size_t c = 0; c < w.channels; c++) {
    marks[c] *= out[c];
    out[c] = marks[c]; /* it stays only if no cell is picked: zero, or not finite */
    running[c] = 0.0f;
    choice[c] = -1;
  }
  CELLS_EACH(w) {
    const float *cell = image + (size_t)pixel * w.channels;
    for (size_t c = 0; c < w.channels; c++) {
      running[c] += math_positive_part(cell[c]);
      bool picked = (choice[c] < 0) & (running[c] > marks[c]);
      out[c] = picked ? cell[c] : out[c];
      choice[c] = picked ? pixel : choice[c];
    }
  }
}

/* Stochastic pooling in evaluation: what `pick` gives on average. */
PORTABLE void expect(cells w, const float *restrict image, float *restrict out, float *restrict sums) {
  sum_positive_parts(w, image, sums);
  for (size_t c = 0; c < w.channels; c++) out[c] = 0.0f;
  CELLS_EACH(w) {
    const float *cell = image + (size_t)pixel * w.channels;
    for (size_t c = 0; c < w.channels; c++)
      out[c] += math_positive_part(cell[c]) * math_positive_part(cell[c]);
  }
  for (size_t c = 0; c < w.channels; c++) out[c] /= sums[c] == 0.0f ? 1.0f : sums[c];
}

static void draw_fractions(const pass *p, const node *n, size_t row) {
  uint16_t draws[DRAW_BATCH];
  span units = {0, n->units};
  SPAN_EACH(batch, units, DRAW_BATCH) {
    float *fractions = n->output + row * n->units + batch.first;
    cpu_draw(p, RANDOM_TAG(RANDOM_POOL, n->stage.layer), row, batch, draws);
    for (size_t i = 0; i < batch.count; i++) fractions[i] = ((float)draws[i] + 0.5f) / 65536.0f;
  }
}

static size_t scratch_floats(const node *n) { return 2 * (size_t)n->stage.in.channels; }

VECTORIZED static void pool_row(const pass *p, const node *n, size_t row, float *scratch) {
  const stage *s = &n->stage;
  const float *image = n->input + row * n->inputs;
  float share = 1.0f / (float)(s->window.height * s->window.width);
  if (s->kind == STAGE_STOCHPOOL && p->step) draw_fractions(p, n, row);
  size_t unit = row * n->units;
  for (int y = 0; y < s->out.height; y++)
    for (int x = 0; x < s->out.width; x++, unit += (size_t)s->out.channels) {
      cells w = cells_at(s, y, x);
      if (s->kind == STAGE_AVGPOOL)
        average(w, share, image, n->output + unit);
      else if (s->kind == STAGE_MAXPOOL)
        maximum(w, image, n->output + unit, n->choices + unit);
      else if (p->step)
        pick(w, image, n->output + unit, n->choices + unit, scratch, scratch + w.channels);
      else
        expect(w, image, n->output + unit, scratch);
    }
}

VECTORIZED static void spread_average(const stage *s, const float *restrict dy, float *restrict image) {
  float share = 1.0f / (float)(s->window.height * s->window.width);
  for (int y = 0; y < s->out.height; y++)
    for (int x = 0; x < s->out.width; x++, dy += s->out.channels) {
      cells w = cells_at(s, y, x);
      CELLS_EACH(w) {
        float *cell = image + (size_t)pixel * w.channels;
        for (size_t c = 0; c < w.channels; c++) cell[c] += dy[c] * share;
      }
    }
}

static void route_to_choices(const node *n, const float *dy, const int32_t *choices, float *image) {
  size_t channels = (size_t)n->stage.in.channels;
  for (size_t unit = 0; unit < n->units; unit += channels)
    for (size_t c = 0; c < channels; c++)
      if (choices[unit + c] >= 0) image[(size_t)choices[unit + c] * channels + c] += dy[unit + c];
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    pool_row(job->pass, job->node, row, job->pass->plan->workspaces[self.index].scratch);
    cpu_forward_epilogue(job->pass, job->node, row, (span){0, job->node->units});
  }
}

static void backward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    const float *dy = n->dy + row * n->units;
    float *dx = n->below[0]->dy + row * n->inputs;
    memset(dx, 0, n->inputs * sizeof *dx);
    if (n->stage.kind == STAGE_AVGPOOL)
      spread_average(&n->stage, dy, dx);
    else
      route_to_choices(n, dy, n->choices + row * n->units, dx);
    cpu_backward_epilogue(job->pass, n->below[0], row, (span){0, n->inputs});
  }
}

static void forward(const pass *p, const node *n) {
  pass_run(p, n->inputs * VALUE_OPERATIONS, forward_task, &(stage_job){p, n});
}

static void backward(const pass *p, const node *n) {
  pass_run(p, n->inputs * VALUE_OPERATIONS, backward_task, &(stage_job){p, n});
}

const cpu_operation cpu_pool = {.scratch = scratch_floats, .forward = forward, .backward = backward};
