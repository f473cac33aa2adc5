/* The GRU's recurrence (kernels/gru.h). A task takes its rows through time together, with one GEMM a frame:
 *
 *   forward  a[t] = h[t] w' + biases      backward  dh[t] += u dh[t + 1] + da[t] w      wgrad  dw = da' h */
#include "kernels/gru.h"

#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

/* Its sizes, and what it keeps in n->memory. */
typedef struct {
  size_t units, frames;
  float *h; /* [rows][frames + 1][units]: the state before each frame, and after the last */
  float *a; /* [rows][frames + 1][GRU_GATES][units], and in backward da. Zero after the last frame */
  size_t h_pitch, a_pitch; /* of a row */
  gru_gates *gates;        /* [rows][frames][units], in a plan that trains */
} recurrence;

static size_t memory(const cpu_plan *plan, const node *n) {
  return plan_most_rows(plan) * (1 + GRU_GATES) * (n->units + (size_t)n->stage.out.channels) +
         (size_t)plan->spec.rows * n->units * sizeof(gru_gates) / sizeof(float);
}

static recurrence recurrence_of(const cpu_plan *plan, const node *n) {
  recurrence r = {(size_t)n->stage.out.channels, (size_t)n->stage.out.height, .h = n->memory};
  r.h_pitch = (r.frames + 1) * r.units;
  r.a_pitch = GRU_GATES * r.h_pitch;
  r.a = r.h + plan_most_rows(plan) * r.h_pitch;
  r.gates = (gru_gates *)(r.a + plan_most_rows(plan) * r.a_pitch);
  return r;
}

PORTABLE gru_gates open_unit(const float *x, const float *a, size_t units) {
  return gru_open((gru_triple){x[0], x[units], x[2 * units]}, (gru_triple){a[0], a[units], a[2 * units]});
}

/* `kept` is NULL in evaluation. */
VECTORIZED static void cell_forward(const float *restrict x, const float *restrict a, const float *restrict h,
                                    size_t units, float *restrict next, gru_gates *restrict kept) {
  for (size_t j = 0; j < units && !kept; j++) next[j] = gru_next_state(open_unit(x + j, a + j, units), h[j]);
  for (size_t j = 0; j < units && kept; j++)
    next[j] = gru_next_state(kept[j] = open_unit(x + j, a + j, units), h[j]);
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  const pass *p = job->pass;
  const node *n = job->node;
  const float *parameters = p->plan->state[PART_WEIGHTS];
  recurrence r = recurrence_of(p->plan, n);
  size_t width = GRU_GATES * r.units;
  span rows = pass_share(p, self);
  for (size_t row = rows.first; row < span_end(rows) && p->plan->spec.carries; row++) {
    float *h = memset(r.h + row * r.h_pitch, 0, r.units * sizeof *h);
    if (sequence_continues(p->descriptors[row])) memcpy(h, h + n->units, r.units * sizeof *h);
  }
  for (size_t t = 0; t < r.frames; t++) {
    float *h = r.h + t * r.units, *a = r.a + t * width;
    gemm recurrent = {{h, r.h_pitch, false}, {parameters + n->matrix.offset, r.units, true}, r.units};
    for (size_t row = rows.first; row < span_end(rows); row++)
      memcpy(a + row * r.a_pitch, parameters + n->biases, width * sizeof *a);
    p->plan->multiply(&recurrent, (tile){rows, {0, width}}, a + rows.first * r.a_pitch, r.a_pitch, true);
    for (size_t row = rows.first; row < span_end(rows); row++)
      cell_forward(n->input + row * n->inputs + t * width, a + row * r.a_pitch, h + row * r.h_pitch, r.units,
                   h + row * r.h_pitch + r.units, p->step ? r.gates + row * n->units + t * r.units : NULL);
  }
  for (size_t row = rows.first; row < span_end(rows); row++) {
    memcpy(n->output + row * n->units, r.h + row * r.h_pitch + r.units, n->units * sizeof(float));
    cpu_forward_epilogue(p, n, row, (span){0, n->units});
  }
}

static void forward(const pass *p, const node *n) {
  pass_run(p, n->inputs * (size_t)n->matrix.pitch, forward_task, &(stage_job){p, n});
}

/* Adds the share that passes the gates by to `earlier`, the last frame's dh, unless that is NULL. */
VECTORIZED static void cell_backward(const gru_gates *gates, const float *h, const float *dh, size_t units,
                                     float *restrict dx, float *restrict da, float *restrict earlier) {
  for (size_t j = 0; j < units; j++) {
    gru_triple d = gru_backward(gates[j], h[j], dh[j]);
    dx[j] = da[j] = d.reset;
    dx[units + j] = da[units + j] = d.update;
    dx[2 * units + j] = d.fresh;
    da[2 * units + j] = d.fresh * gates[j].r;
  }
  for (size_t j = 0; j < units && earlier; j++) earlier[j] += gates[j].u * dh[j];
}

/* Backpropagation through time, in which n->dy becomes dh. */
static void dgrad_task(const void *context, task self) {
  const stage_job *job = context;
  const pass *p = job->pass;
  const node *n = job->node, *below = n->below[0];
  const float *weights = p->plan->state[PART_WEIGHTS] + n->matrix.offset;
  recurrence r = recurrence_of(p->plan, n);
  size_t width = GRU_GATES * r.units;
  span rows = pass_share(p, self);
  for (size_t t = r.frames; t-- > 0;) {
    float *dh = n->dy + t * r.units, *da = r.a + t * width;
    for (size_t row = rows.first, at = row * n->units; row < span_end(rows); row++, at += n->units)
      cell_backward(r.gates + at + t * r.units, r.h + row * r.h_pitch + t * r.units, dh + at, r.units,
                    below->dy + row * n->inputs + t * width, da + row * r.a_pitch,
                    t > 0 ? dh + at - r.units : NULL);
    gemm through_gates = {{da, r.a_pitch, false}, {weights, r.units, false}, width};
    if (t > 0)
      p->plan->multiply(&through_gates, (tile){rows, {0, r.units}}, dh + rows.first * n->units - r.units,
                        n->units, true);
  }
  for (size_t row = rows.first; row < span_end(rows); row++)
    cpu_backward_epilogue(p, below, row, (span){0, n->inputs});
}

static void wgrad_task(const void *context, task self) {
  const stage_job *job = context;
  const cpu_plan *plan = job->pass->plan;
  const node *n = job->node;
  recurrence r = recurrence_of(plan, n);
  size_t width = GRU_GATES * r.units;
  gemm dw = {{r.a, width, true}, {r.h, r.units, false}, job->pass->rows * (r.frames + 1)};
  span mine = span_share((span){0, width}, self.index, self.count, 16);
  plan->multiply(&dw, (tile){mine, {0, r.units}}, plan->gradient + n->matrix.offset + mine.first * r.units,
                 r.units, false);
  float *biases = memset(plan->gradient + n->biases + mine.first, 0, mine.count * sizeof *biases);
  for (size_t frame = 0; frame < dw.k; frame++) cpu_add(biases, r.a + frame * width + mine.first, mine.count);
}

static void backward(const pass *p, const node *n) {
  size_t operations = n->inputs * (size_t)n->matrix.pitch;
  pass_run(p, operations, dgrad_task, &(stage_job){p, n});
  if (!n->links.is_trained) return;
  team_run(p->plan->threads, team_tasks(p->plan->threads, p->rows * operations), wgrad_task,
           &(stage_job){p, n});
  span values = {n->matrix.offset, n->matrix.size + (size_t)n->matrix.rows};
  if (n->update_is_fused) cpu_update(p, values, values.first, 1.0f);
}

const cpu_operation cpu_gru = {.forward = forward, .backward = backward, .memory = memory};
