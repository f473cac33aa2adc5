/* What only moves values: a copy, a sum of two stages, and the sum of the gradients from a stage's readers.
 */
#include "kernels/cpu/executor.h"

/* Flattening transposes each frame's [pixels][channels], and unflattening its [channels][pixels]. */
static void move_row(const float *restrict from, shape in, shape out, float *restrict to) {
  bool flattens = out.channels > in.channels;
  int lines = flattens ? out.channels / in.channels : out.channels;
  int length = flattens ? in.channels : in.channels / out.channels;
  if (lines == 1 || length == 1) {
    memcpy(to, from, (size_t)shape_units(in) * sizeof *to);
    return;
  }
  for (int frame = 0; frame < shape_units(in); frame += lines * length)
    for (int line = 0; line < lines; line++)
      for (int i = 0; i < length; i++) to[frame + i * lines + line] = from[frame + line * length + i];
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first, at = row * n->units; row < span_end(rows); row++, at += n->units) {
    move_row(n->input + at, n->stage.in, n->stage.out, n->output + at);
    if (n->addend) cpu_add(n->output + at, n->addend + at, n->units);
    cpu_forward_epilogue(job->pass, n, row, (span){0, n->units});
  }
}

static void backward_task(const void *context, task self) {
  const stage_job *job = context;
  const node *n = job->node;
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first, at = row * n->units; row < span_end(rows); row++, at += n->units)
    for (int k = 0; k < n->stage.input_count; k++) {
      if (!n->below[k]) continue;
      move_row(n->dy + at, n->stage.out, n->stage.in, n->below[k]->dy + at);
      cpu_backward_epilogue(job->pass, n->below[k], row, (span){0, n->units});
    }
}

static void sum_readers_task(const void *context, task self) {
  const stage_job *job = context;
  const cpu_plan *plan = job->pass->plan;
  const node *n = job->node;
  span rows = pass_share(job->pass, self), values = {rows.first * n->units, rows.count * n->units};
  memset(n->dy + values.first, 0, values.count * sizeof *n->dy);
  for (const node *reader = n + 1; reader <= plan_last_node(plan); reader++)
    for (int k = 0; k < reader->stage.input_count; k++)
      if (reader->stage.inputs[k] == n - plan->nodes)
        cpu_add(n->dy + values.first, reader->below[k]->dy + values.first, values.count);
  for (size_t row = rows.first; row < span_end(rows); row++)
    cpu_backward_epilogue(job->pass, n, row, (span){0, n->units});
}

static void run_on_rows(const pass *p, const node *n, task_function *function) {
  pass_run(p, n->units * VALUE_OPERATIONS, function, &(stage_job){p, n});
}

static void forward(const pass *p, const node *n) { run_on_rows(p, n, forward_task); }
static void backward(const pass *p, const node *n) { run_on_rows(p, n, backward_task); }
void cpu_sum_readers(const pass *p, const node *n) { run_on_rows(p, n, sum_readers_task); }

const cpu_operation cpu_copy = {.forward = forward, .backward = backward};
