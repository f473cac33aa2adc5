/* Convolutions as GEMMs, by im2col. A *position* is an output pixel of some row, and its *patch* is the input
 * under its window, in the weights' own (y, x, channel) order. Then
 *
 *   z[positions][out channels] = patches[positions][fan in] weights[out channels][fan in]' + biases.
 *
 * With groups, each has patches of its own channels, and a GEMM by its own rows of the weights.
 *
 * Each task takes whole rows, and makes their patches a panel at a time so that they stay in cache. */
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

enum { PANEL_FLOATS = 1 << 15, PANEL_MIN_POSITIONS = 128 };

static size_t panel_positions(const node *n) {
  size_t positions = PANEL_FLOATS / (size_t)n->matrix.pitch;
  return positions > PANEL_MIN_POSITIONS ? positions : PANEL_MIN_POSITIONS;
}

static size_t output_pixels(const node *n) {
  return (size_t)n->stage.out.height * (size_t)n->stage.out.width;
}

/* The weights' and then the biases', whether the stage has any or not. */
static size_t gradient_floats(const node *n) { return n->matrix.size + (size_t)n->matrix.rows; }

/* One task's gradient, and then a panel of patches. */
static size_t scratch(const node *n) {
  return gradient_floats(n) + panel_positions(n) * (size_t)n->matrix.pitch;
}

/* An iterator over positions. */
typedef struct {
  size_t row;
  int y, x;
} cursor;

PORTABLE cursor cursor_at(const node *n, size_t position) {
  int pixel = (int)(position % output_pixels(n));
  return (cursor){position / output_pixels(n), pixel / n->stage.out.width, pixel % n->stage.out.width};
}

PORTABLE void cursor_advance(cursor *c, shape out) {
  if (++c->x < out.width) return;
  c->x = 0;
  if (++c->y < out.height) return;
  c->y = 0;
  c->row++;
}

/* The part of a window that lies inside the image: `lines` runs of `run` floats. */
typedef struct {
  size_t image, patch; /* where the first run starts, in the rows and in the patch */
  int lines, run;
} overlap;

PORTABLE overlap overlap_at(const node *n, cursor c) {
  const window *w = &n->stage.window;
  shape in = n->stage.in;
  int top = c.y * w->stride_y - w->pad_y, left = c.x * w->stride_x - w->pad_x;
  int y = top < 0 ? 0 : top, y_end = top + w->height < in.height ? top + w->height : in.height;
  int x = left < 0 ? 0 : left, x_end = left + w->width < in.width ? left + w->width : in.width;
  if (y_end <= y || x_end <= x) return (overlap){0, 0, 0, 0};
  return (overlap){c.row * n->inputs + (size_t)((y * in.width + x) * in.channels),
                   (size_t)(((y - top) * w->width + x - left) * in.channels), y_end - y,
                   (x_end - x) * in.channels};
}

/* With few channels a run is only a few floats long, and a call of memcpy would cost more than the copy. */
PORTABLE void copy_run(float *restrict to, const float *restrict from, int run) {
  enum { PIECE = 4, LONG_RUN = 64 };
  if (run >= LONG_RUN) {
    memcpy(to, from, (size_t)run * sizeof *to);
  } else if (run >= PIECE) {
    for (int k = 0; k < run - PIECE; k += PIECE) memcpy(to + k, from + k, PIECE * sizeof *to);
    memcpy(to + run - PIECE, from + run - PIECE, PIECE * sizeof *to);
  } else {
    to[0] = from[0], to[run / 2] = from[run / 2], to[run - 1] = from[run - 1];
  }
}

VECTORIZED static void im2col_by_lines(const node *restrict n, span positions, float *restrict patch) {
  int image_line = n->stage.in.width * n->stage.in.channels;
  int patch_line = n->stage.window.width * n->stage.in.channels;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, patch += n->matrix.pitch, cursor_advance(&c, n->stage.out)) {
    overlap o = overlap_at(n, c);
    if (o.lines * o.run < n->matrix.pitch) memset(patch, 0, (size_t)n->matrix.pitch * sizeof *patch);
    const float *from = n->input + o.image;
    float *to = patch + o.patch;
    for (int line = 0; line < o.lines; line++, from += image_line, to += patch_line)
      copy_run(to, from, o.run);
  }
}

/* The adjoint: adds the patches' gradients to those of the pixels that they came from. */
VECTORIZED static void col2im_by_lines(const node *n, span positions, const float *restrict patch) {
  int image_line = n->stage.in.width * n->stage.in.channels;
  int patch_line = n->stage.window.width * n->stage.in.channels;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, patch += n->matrix.pitch, cursor_advance(&c, n->stage.out)) {
    overlap o = overlap_at(n, c);
    const float *from = patch + o.patch;
    float *to = n->below[0]->dy + o.image;
    for (int line = 0; line < o.lines; line++, from += patch_line, to += image_line)
      for (int k = 0; k < o.run; k++) to[k] += from[k];
  }
}

/* With dilation or groups, a run is one tap's channels. Returns where the group's lie in the rows, or -1. */
PORTABLE ptrdiff_t tap_at(const node *n, cursor c, int group, int down, int across) {
  const window *w = &n->stage.window;
  shape in = n->stage.in;
  int y = c.y * w->stride_y - w->pad_y + down * w->dilation_y;
  int x = c.x * w->stride_x - w->pad_x + across * w->dilation_x;
  if (y < 0 || y >= in.height || x < 0 || x >= in.width) return -1;
  return (ptrdiff_t)(c.row * n->inputs) +
         ((y * in.width + x) * in.channels + group * n->matrix.channel_pitch);
}

VECTORIZED static void im2col_by_taps(const node *restrict n, span positions, int group,
                                      float *restrict patch) {
  int run = n->matrix.channel_pitch;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, cursor_advance(&c, n->stage.out))
    for (int down = 0; down < n->stage.window.height; down++)
      for (int across = 0; across < n->stage.window.width; across++, patch += run) {
        ptrdiff_t at = tap_at(n, c, group, down, across);
        if (at >= 0)
          copy_run(patch, n->input + at, run);
        else
          memset(patch, 0, (size_t)run * sizeof *patch);
      }
}

VECTORIZED static void col2im_by_taps(const node *n, span positions, int group, const float *restrict patch) {
  int run = n->matrix.channel_pitch;
  float *dx = n->below[0]->dy;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, cursor_advance(&c, n->stage.out))
    for (int down = 0; down < n->stage.window.height; down++)
      for (int across = 0; across < n->stage.window.width; across++, patch += run) {
        ptrdiff_t at = tap_at(n, c, group, down, across);
        for (int k = 0; k < run && at >= 0; k++) dx[at + k] += patch[k];
      }
}

static void im2col(const node *n, span positions, int group, float *patches) {
  if (stage_is_plain_conv(&n->stage))
    im2col_by_lines(n, positions, patches);
  else
    im2col_by_taps(n, positions, group, patches);
}

static void col2im(const node *n, span positions, int group, const float *patches) {
  if (stage_is_plain_conv(&n->stage))
    col2im_by_lines(n, positions, patches);
  else
    col2im_by_taps(n, positions, group, patches);
}

/* A group's output channels. */
static span maps_of(const node *n, int group) {
  size_t count = (size_t)(n->matrix.rows / n->stage.groups);
  return (span){(size_t)group * count, count};
}

/* Fills `count` floats with copies of the first `period`. */
static void repeat(float *values, size_t period, size_t count) {
  for (size_t done = period; done < count; done *= 2)
    memcpy(values + done, values, (done < count - done ? done : count - done) * sizeof *values);
}

/* Adds up the rows of values[count][width] pairwise, into the first. */
static void sum_rows(float *values, size_t count, size_t width) {
  for (; count > 1; count -= count / 2)
    cpu_add(values, values + (count - count / 2) * width, count / 2 * width);
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  const float *parameters = job->pass->plan->state[PART_WEIGHTS];
  size_t out_channels = (size_t)n->matrix.rows, fan_in = (size_t)n->matrix.pitch, pixels = output_pixels(n);
  float *patches = job->pass->plan->workspaces[self.index].scratch;
  gemm outputs = {{patches, fan_in, false}, {parameters + n->matrix.offset, fan_in, true}, fan_in};
  span rows = pass_share(job->pass, self), positions = {rows.first * pixels, rows.count * pixels};
  size_t row = rows.first;
  bool has_bias = stage_has_bias(&n->stage);
  SPAN_EACH(panel, positions, panel_positions(n)) {
    float *output = n->output + panel.first * out_channels;
    if (has_bias) {
      memcpy(output, parameters + n->biases, out_channels * sizeof *output);
      repeat(output, out_channels, panel.count * out_channels);
    }
    for (int group = 0; group < n->stage.groups; group++) {
      span maps = maps_of(n, group);
      im2col(n, panel, group, patches);
      job->pass->plan->multiply(&outputs, (tile){{0, panel.count}, maps}, output + maps.first, out_channels,
                                has_bias);
    }
    for (; row < span_end(panel) / pixels; row++)
      cpu_forward_epilogue(job->pass, n, row, (span){0, n->units});
  }
}

static void forward(const pass *p, const node *n) {
  pass_run(p, n->units * (size_t)n->matrix.pitch, forward_task, &(stage_job){p, n});
}

static void dgrad(const pass *p, const node *n, span rows, float *patches) {
  size_t out_channels = (size_t)n->matrix.rows, fan_in = (size_t)n->matrix.pitch, pixels = output_pixels(n);
  const float *weights = p->plan->state[PART_WEIGHTS] + n->matrix.offset;
  memset(n->below[0]->dy + rows.first * n->inputs, 0, rows.count * n->inputs * sizeof(float));
  span positions = {rows.first * pixels, rows.count * pixels};
  size_t row = rows.first;
  SPAN_EACH(panel, positions, panel_positions(n)) {
    for (int group = 0; group < n->stage.groups; group++) {
      span maps = maps_of(n, group);
      gemm dx = {{n->dy + maps.first, out_channels, false},
                 {weights + maps.first * fan_in, fan_in, false},
                 maps.count};
      p->plan->multiply(&dx, (tile){panel, {0, fan_in}}, patches, fan_in, false);
      col2im(n, panel, group, patches);
    }
    for (; row < span_end(panel) / pixels; row++)
      cpu_backward_epilogue(p, n->below[0], row, (span){0, n->inputs});
  }
}

/* Leaves the gradient of the task's rows at the start of its scratch memory, and uses up their n->dy. */
static void backward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  size_t out_channels = (size_t)n->matrix.rows, fan_in = (size_t)n->matrix.pitch, pixels = output_pixels(n);
  float *gradient = job->pass->plan->workspaces[self.index].scratch;
  float *patches = gradient + gradient_floats(n);
  span rows = pass_share(job->pass, self), positions = {rows.first * pixels, rows.count * pixels};
  if (n->below[0]) dgrad(job->pass, n, rows, patches);
  if (!n->links.is_trained) return;
  memset(gradient, 0, gradient_floats(n) * sizeof *gradient);
  SPAN_EACH(panel, positions, panel_positions(n)) {
    float *dy = n->dy + panel.first * out_channels;
    gemm weights = {{dy, out_channels, true}, {patches, fan_in, false}, panel.count};
    for (int group = 0; group < n->stage.groups; group++) {
      span maps = maps_of(n, group);
      im2col(n, panel, group, patches);
      job->pass->plan->multiply(&weights, (tile){maps, {0, fan_in}}, gradient + maps.first * fan_in, fan_in,
                                true);
    }
    sum_rows(dy, panel.count, out_channels);
    cpu_add(gradient + out_channels * fan_in, dy, out_channels);
  }
}

typedef struct {
  cpu_plan *plan;
  span parameters;
  int shares; /* the tasks that left a partial gradient: wgrad is split-K over the rows */
} reduce_job;

static void reduce_task(const void *context, task self) {
  const reduce_job *job = context;
  span mine = span_share((span){0, job->parameters.count}, self.index, self.count, 16);
  float *sums = job->plan->gradient + job->parameters.first + mine.first;
  memset(sums, 0, mine.count * sizeof *sums);
  for (int i = 0; i < job->shares; i++)
    cpu_add(sums, job->plan->workspaces[i].scratch + mine.first, mine.count);
}

static void backward(const pass *p, const node *n) {
  int threads = p->plan->threads;
  span values = {n->matrix.offset, stage_has_bias(&n->stage) ? gradient_floats(n) : n->matrix.size};
  int shares = pass_run(p, n->units * (size_t)n->matrix.pitch, backward_task, &(stage_job){p, n});
  if (!n->links.is_trained) return;
  team_run(threads, team_tasks(threads, values.count * (size_t)shares), reduce_task,
           &(reduce_job){p->plan, values, shares});
  if (n->update_is_fused) cpu_update(p, values, values.first, 1.0f);
}

const cpu_operation cpu_conv = {.scratch = scratch, .forward = forward, .backward = backward};
