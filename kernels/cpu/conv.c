/* Convolutions as matrix products. A *position* is an output pixel of some row, and its *patch* is the input
 * under its window, in the weights' own (y, x, channel) order. Then
 *
 *   output[positions][maps] = patches[positions][fan in] weights[maps][fan in]' + biases.
 *
 * Each task takes whole rows, and unfolds their patches a block at a time so that they stay in cache. */
#include "kernels/cpu/plan.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/vector.h"

enum { BLOCK_FLOATS = 1 << 15, BLOCK_MIN_POSITIONS = 128 };

static size_t block_positions(const node *n) {
  size_t positions = BLOCK_FLOATS / (size_t)n->place.pitch;
  return positions > BLOCK_MIN_POSITIONS ? positions : BLOCK_MIN_POSITIONS;
}

static size_t output_pixels(const node *n) {
  return (size_t)n->stage.out.height * (size_t)n->stage.out.width;
}

/* One task's gradient, and then a block of patches. */
size_t cpu_conv_scratch(const node *n) {
  return stage_parameters(&n->stage) + block_positions(n) * (size_t)n->place.pitch;
}

/* The window of one position, and the way on to the next. */
typedef struct {
  size_t row;
  int y, x;
} cursor;

VECTOR_INLINE cursor cursor_at(const node *n, size_t position) {
  int pixel = (int)(position % output_pixels(n));
  return (cursor){position / output_pixels(n), pixel / n->stage.out.width, pixel % n->stage.out.width};
}

VECTOR_INLINE void cursor_advance(cursor *c, shape out) {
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

VECTOR_INLINE overlap overlap_at(const node *n, cursor c) {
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
VECTOR_INLINE void copy_run(float *restrict to, const float *restrict from, int run) {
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

VECTORIZED static void unfold(const node *restrict n, span positions, float *restrict patch) {
  int image_line = n->stage.in.width * n->stage.in.channels;
  int patch_line = n->stage.window.width * n->stage.in.channels;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, patch += n->place.pitch, cursor_advance(&c, n->stage.out)) {
    overlap o = overlap_at(n, c);
    if (o.lines * o.run < n->place.pitch) memset(patch, 0, (size_t)n->place.pitch * sizeof *patch);
    const float *from = n->input + o.image;
    float *to = patch + o.patch;
    for (int line = 0; line < o.lines; line++, from += image_line, to += patch_line)
      copy_run(to, from, o.run);
  }
}

/* The reverse: adds the patches' errors to those of the pixels that they came from. */
VECTORIZED static void fold(const node *n, span positions, const float *restrict patch) {
  int image_line = n->stage.in.width * n->stage.in.channels;
  int patch_line = n->stage.window.width * n->stage.in.channels;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, patch += n->place.pitch, cursor_advance(&c, n->stage.out)) {
    overlap o = overlap_at(n, c);
    const float *from = patch + o.patch;
    float *to = n->before->error + o.image;
    for (int line = 0; line < o.lines; line++, from += patch_line, to += image_line)
      for (int k = 0; k < o.run; k++) to[k] += from[k];
  }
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
  size_t maps = (size_t)n->place.rows, fan_in = (size_t)n->place.pitch, pixels = output_pixels(n);
  float *patches = job->pass->plan->workspaces[self.index].scratch;
  product outputs = {{patches, fan_in, false}, {parameters + n->place.weights, fan_in, true}, fan_in};
  span rows = pass_share(job->pass, self), positions = {rows.first * pixels, rows.count * pixels};
  size_t row = rows.first;
  SPAN_EACH(block, positions, block_positions(n)) {
    float *output = n->output + block.first * maps;
    memcpy(output, parameters + n->place.biases, maps * sizeof *output);
    repeat(output, maps, block.count * maps);
    unfold(n, block, patches);
    product_tile(&outputs, (tile){{0, block.count}, {0, maps}}, output, maps, true);
    for (; row < span_end(block) / pixels; row++) cpu_finish_output(job->pass, n, row, (span){0, n->units});
  }
}

void cpu_conv_forward(const pass *p, const node *n) {
  pass_run(p, n->units * (size_t)n->place.pitch, forward_task, &(stage_job){p, n});
}

static void input_error(const pass *p, const node *n, span rows, float *patches) {
  size_t maps = (size_t)n->place.rows, fan_in = (size_t)n->place.pitch, pixels = output_pixels(n);
  const float *weights = p->plan->state[PART_WEIGHTS] + n->place.weights;
  product errors = {{n->error, maps, false}, {weights, fan_in, false}, maps};
  memset(n->before->error + rows.first * n->inputs, 0, rows.count * n->inputs * sizeof(float));
  span positions = {rows.first * pixels, rows.count * pixels};
  size_t row = rows.first;
  SPAN_EACH(block, positions, block_positions(n)) {
    product_tile(&errors, (tile){block, {0, fan_in}}, patches, fan_in, false);
    fold(n, block, patches);
    for (; row < span_end(block) / pixels; row++) cpu_finish_error(p, n->before, row, (span){0, n->inputs});
  }
}

/* Leaves the gradient of the task's rows at the start of its scratch memory, and uses up their n->error. */
static void backward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  size_t maps = (size_t)n->place.rows, fan_in = (size_t)n->place.pitch, pixels = output_pixels(n);
  float *gradient = job->pass->plan->workspaces[self.index].scratch;
  float *patches = gradient + stage_parameters(&n->stage);
  span rows = pass_share(job->pass, self), positions = {rows.first * pixels, rows.count * pixels};
  if (n->before) input_error(job->pass, n, rows, patches);
  memset(gradient, 0, stage_parameters(&n->stage) * sizeof *gradient);
  SPAN_EACH(block, positions, block_positions(n)) {
    float *error = n->error + block.first * maps;
    unfold(n, block, patches);
    product weights = {{error, maps, true}, {patches, fan_in, false}, block.count};
    product_tile(&weights, (tile){{0, maps}, {0, fan_in}}, gradient, fan_in, true);
    sum_rows(error, block.count, maps);
    cpu_add(gradient + maps * fan_in, error, maps);
  }
}

typedef struct {
  backend_plan *plan;
  span parameters;
  int shares; /* the tasks that left a gradient */
} total_job;

static void total_task(const void *context, task self) {
  const total_job *job = context;
  span mine = span_share((span){0, job->parameters.count}, self.index, self.count, 16);
  float *sums = job->plan->gradient + job->parameters.first + mine.first;
  memset(sums, 0, mine.count * sizeof *sums);
  for (int i = 0; i < job->shares; i++)
    cpu_add(sums, job->plan->workspaces[i].scratch + mine.first, mine.count);
}

dt_status cpu_conv_backward(const pass *p, const node *n) {
  int threads = p->plan->threads;
  span parameters = {n->place.weights, stage_parameters(&n->stage)};
  int shares = pass_run(p, n->units * (size_t)n->place.pitch, backward_task, &(stage_job){p, n});
  team_run(threads, team_tasks(threads, parameters.count * (size_t)shares), total_task,
           &(total_job){p->plan, parameters, shares});
  if (p->plan->spec.update == UPDATE_FUSED) cpu_update(p, parameters, 1.0f);
  return cpu_gradient_ready(p, parameters.first);
}
