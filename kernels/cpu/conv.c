/* Convolutions as GEMMs over patches (im2col.h):
 *
 *   z[positions][out channels] = patches[positions][fan in] weights[out channels][fan in]' + biases.
 *
 * With groups, each has patches of its own channels, and a GEMM by its own rows of the weights.
 *
 * Each task takes whole rows, and makes their patches a panel at a time so that they stay in cache. */
#include "kernels/cpu/im2col.h"

enum { PANEL_FLOATS = 1 << 15, PANEL_MIN_POSITIONS = 128 };

static size_t panel_positions(const node *n) {
  size_t positions = PANEL_FLOATS / (size_t)n->matrix.pitch;
  return positions > PANEL_MIN_POSITIONS ? positions : PANEL_MIN_POSITIONS;
}

/* The weights' and then the biases', whether the stage has any or not. */
static size_t gradient_floats(const node *n) { return n->matrix.size + (size_t)n->stage.out.channels; }

/* One task's gradient, and then a panel of patches. */
static size_t scratch(const node *n) {
  return gradient_floats(n) + panel_positions(n) * (size_t)n->matrix.pitch;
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
      cpu_im2col(n, n->input, panel, group, patches);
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
      cpu_col2im(n, n->below[0]->dy, panel, group, patches);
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
      cpu_im2col(n, n->input, panel, group, patches);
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

static void backward_by(task_function *function, size_t operations, const pass *p, const node *n) {
  int threads = p->plan->threads;
  span values = {n->matrix.offset, stage_has_bias(&n->stage) ? gradient_floats(n) : n->matrix.size};
  int shares = pass_run(p, operations, function, &(stage_job){p, n});
  if (!n->links.is_trained) return;
  team_run(threads, team_tasks(threads, values.count * (size_t)shares), reduce_task,
           &(reduce_job){p->plan, values, shares});
  if (n->update_is_fused) cpu_update(p, values, values.first, 1.0f);
}

static void backward(const pass *p, const node *n) {
  backward_by(backward_task, n->units * (size_t)n->matrix.pitch, p, n);
}

const cpu_operation cpu_conv = {.scratch = scratch, .forward = forward, .backward = backward};

/* ---- The transposed convolution. Its mirror, the convolution with the same weights, has a position for each
 * input pixel and patches of the output:
 *
 *   forward  z = col2im(x w) + biases      dgrad  dx = im2col(dy) w'      wgrad  dw = x' im2col(dy) ---- */

static node mirror_of(const node *n) {
  return (node){
      .stage = stage_of_matrix(&n->stage), .matrix = n->matrix, .inputs = n->units, .units = n->inputs};
}

static void upconv_forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node, mirror = mirror_of(n);
  const float *parameters = job->pass->plan->state[PART_WEIGHTS];
  size_t in_channels = (size_t)n->matrix.rows, fan_out = (size_t)n->matrix.pitch,
         pixels = output_pixels(&mirror);
  size_t maps = (size_t)n->stage.out.channels;
  float *patches = job->pass->plan->workspaces[self.index].scratch;
  gemm spread = {
      {n->input, in_channels, false}, {parameters + n->matrix.offset, fan_out, false}, in_channels};
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    float *z = memset(n->output + row * n->units, 0, maps * sizeof *z);
    if (stage_has_bias(&n->stage)) memcpy(z, parameters + n->biases, maps * sizeof *z);
    repeat(z, maps, n->units);
    span positions = {row * pixels, pixels};
    SPAN_EACH(panel, positions, panel_positions(n)) {
      job->pass->plan->multiply(&spread, (tile){panel, {0, fan_out}}, patches, fan_out, false);
      cpu_col2im(&mirror, n->output, panel, 0, patches);
    }
    cpu_forward_epilogue(job->pass, n, row, (span){0, n->units});
  }
}

static void upconv_forward(const pass *p, const node *n) {
  pass_run(p, n->inputs * (size_t)n->matrix.pitch, upconv_forward_task, &(stage_job){p, n});
}

/* Leaves the gradient as backward_task does. */
static void upconv_backward_task(const void *context, task self) {
  const stage_job *job = context;
  const cpu_plan *plan = job->pass->plan;
  const node *n = job->node, *below = n->below[0], mirror = mirror_of(n);
  size_t in_channels = (size_t)n->matrix.rows, fan_out = (size_t)n->matrix.pitch,
         pixels = output_pixels(&mirror);
  size_t maps = (size_t)n->stage.out.channels;
  float *gradient = memset(plan->workspaces[self.index].scratch, 0, gradient_floats(n) * sizeof *gradient);
  float *patches = gradient + gradient_floats(n);
  gemm dx = {
      {patches, fan_out, false}, {plan->state[PART_WEIGHTS] + n->matrix.offset, fan_out, true}, fan_out};
  span rows = pass_share(job->pass, self), channels = {0, in_channels};
  for (size_t row = rows.first; row < span_end(rows); row++) {
    span positions = {row * pixels, pixels};
    SPAN_EACH(panel, positions, panel_positions(n)) {
      size_t at = panel.first * in_channels;
      gemm dw = {{n->input + at, in_channels, true}, {patches, fan_out, false}, panel.count};
      cpu_im2col(&mirror, n->dy, panel, 0, patches);
      if (below) plan->multiply(&dx, (tile){{0, panel.count}, channels}, below->dy + at, in_channels, false);
      if (n->links.is_trained) plan->multiply(&dw, (tile){channels, {0, fan_out}}, gradient, fan_out, true);
    }
    if (below) cpu_backward_epilogue(job->pass, below, row, (span){0, n->inputs});
    sum_rows(n->dy + row * n->units, output_pixels(n), maps);
    cpu_add(gradient + n->matrix.size, n->dy + row * n->units, maps);
  }
}

static void upconv_backward(const pass *p, const node *n) {
  backward_by(upconv_backward_task, n->inputs * (size_t)n->matrix.pitch, p, n);
}

const cpu_operation cpu_upconv = {.scratch = scratch, .forward = upconv_forward, .backward = upconv_backward};
