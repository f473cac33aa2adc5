/* Local response normalisation. With base[c] = k + alpha / size * the sum of x^2 over c's window,
 *
 *   z = x base^-beta      dx[c] = dy[c] base[c]^-beta - 2 beta alpha / size * x[c] * the sum of dy z / base,
 *
 * the last sum being over the channels whose windows hold c. */
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

/* A task's scratch, for one pixel at a time. */
typedef struct {
  float *terms; /* of a sum over windows: [channels], with `size` zeros on either side */
  float *sums, *factors;
} pixel_scratch;

static size_t scratch(const node *n) {
  return 3 * (size_t)n->stage.in.channels + 2 * (size_t)n->stage.lrn.size;
}

static pixel_scratch scratch_of(const stage_job *job, task self) {
  size_t channels = (size_t)job->node->stage.in.channels, size = (size_t)job->node->stage.lrn.size;
  float *floats =
      memset(job->pass->plan->workspaces[self.index].scratch, 0, scratch(job->node) * sizeof(float));
  return (pixel_scratch){floats + size, floats + channels + 2 * size, floats + 2 * channels + 2 * size};
}

/* sums[c] = terms[c] + ... + terms[c + size - 1] */
PORTABLE void sum_windows(const float *restrict terms, int size, int channels, float *restrict sums) {
  for (int c = 0; c < channels; c++) sums[c] = terms[c];
  for (int j = 1; j < size; j++)
    for (int c = 0; c < channels; c++) sums[c] += terms[c + j];
}

/* Leaves base in s.sums, and base^-beta in s.factors. The usual beta takes roots, which vectorise. */
PORTABLE void find_factors(response_norm lrn, int channels, const float *x, pixel_scratch s) {
  const float k = (float)lrn.k, weight = (float)(lrn.alpha / lrn.size);
  for (int c = 0; c < channels; c++) s.terms[c] = x[c] * x[c];
  sum_windows(s.terms - lrn.size / 2, lrn.size, channels, s.sums);
  for (int c = 0; c < channels; c++) s.sums[c] = k + weight * s.sums[c];
  if (lrn.beta == 0.75)
    for (int c = 0; c < channels; c++) s.factors[c] = 1.0f / (sqrtf(s.sums[c]) * sqrtf(sqrtf(s.sums[c])));
  else
    for (int c = 0; c < channels; c++) s.factors[c] = powf(s.sums[c], (float)-lrn.beta);
}

VECTORIZED static void forward_row(const node *n, size_t row, pixel_scratch s) {
  int channels = n->stage.in.channels;
  for (size_t at = row * n->units; at < (row + 1) * n->units; at += (size_t)channels) {
    const float *x = n->input + at;
    float *z = n->output + at;
    find_factors(n->stage.lrn, channels, x, s);
    for (int c = 0; c < channels; c++) z[c] = x[c] * s.factors[c];
  }
}

VECTORIZED static void backward_row(const node *n, size_t row, pixel_scratch s) {
  const response_norm lrn = n->stage.lrn;
  const float pull = (float)(2 * lrn.beta * lrn.alpha / lrn.size);
  int channels = n->stage.in.channels;
  for (size_t at = row * n->units; at < (row + 1) * n->units; at += (size_t)channels) {
    const float *x = n->input + at, *dy = n->dy + at;
    float *dx = n->below[0]->dy + at;
    find_factors(lrn, channels, x, s);
    for (int c = 0; c < channels; c++) s.terms[c] = dy[c] * x[c] * s.factors[c] / s.sums[c];
    sum_windows(s.terms - (lrn.size - 1) / 2, lrn.size, channels, s.sums);
    for (int c = 0; c < channels; c++) dx[c] = dy[c] * s.factors[c] - pull * x[c] * s.sums[c];
  }
}

static void forward_task(const void *context, task self) {
  const stage_job *job = context;
  pixel_scratch s = scratch_of(job, self);
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    forward_row(job->node, row, s);
    cpu_forward_epilogue(job->pass, job->node, row, (span){0, job->node->units});
  }
}

static void backward_task(const void *context, task self) {
  const stage_job *job = context;
  pixel_scratch s = scratch_of(job, self);
  span rows = pass_share(job->pass, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    backward_row(job->node, row, s);
    cpu_backward_epilogue(job->pass, job->node->below[0], row, (span){0, job->node->units});
  }
}

static void forward(const pass *p, const node *n) {
  pass_run(p, n->units * 4 * VALUE_OPERATIONS, forward_task, &(stage_job){p, n});
}

static void backward(const pass *p, const node *n) {
  pass_run(p, n->units * 4 * VALUE_OPERATIONS, backward_task, &(stage_job){p, n});
}

const cpu_operation cpu_lrn = {.scratch = scratch, .forward = forward, .backward = backward};
