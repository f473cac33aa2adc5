/* Epilogues, run while an operation's result is in cache: y = dropout(activation(z)), and its backward pass.
 */
#include "base/random.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

enum { UNITS_IN_GROUP = 8 };

void cpu_draw(const pass *p, uint32_t tag, size_t row, span units, uint16_t draws[DRAW_BATCH]) {
  random_block blocks[DRAW_BATCH / UNITS_IN_GROUP + 1];
  uint16_t whole_groups[DRAW_BATCH + UNITS_IN_GROUP];
  size_t skipped = units.first % UNITS_IN_GROUP;
  size_t groups = (skipped + units.count + UNITS_IN_GROUP - 1) / UNITS_IN_GROUP;
  random_philox_run(p->plan->spec.seed, (uint32_t)(units.first / UNITS_IN_GROUP),
                    (uint32_t)p->step->global_row + (uint32_t)row, p->step->step, tag, (uint32_t)groups,
                    blocks);
  for (size_t group = 0; group < groups; group++)
    for (uint32_t unit = 0; unit < UNITS_IN_GROUP; unit++)
      whole_groups[group * UNITS_IN_GROUP + unit] = (uint16_t)random_half(blocks[group], unit);
  memcpy(draws, whole_groups + skipped, units.count * sizeof *draws);
}

VECTORIZED static void drop(const uint16_t *draws, uint32_t threshold, float scale, float *values,
                            size_t count) {
  for (size_t i = 0; i < count; i++) {
    float kept = values[i] * scale;
    values[i] = draws[i] < threshold ? 0.0f : kept;
  }
}

VECTORIZED static void multiply(float *values, float scale, size_t count) {
  for (size_t i = 0; i < count; i++) values[i] *= scale;
}

void cpu_dropout(const pass *p, const dropout *d, size_t row, span units, float *values) {
  if (d->threshold == 0) return;
  if (!p->step) {
    multiply(values + units.first, d->eval_scale, units.count);
    return;
  }
  uint16_t draws[DRAW_BATCH] = {0};
  SPAN_EACH(batch, units, DRAW_BATCH) {
    cpu_draw(p, RANDOM_TAG(RANDOM_DROPOUT, d->layer), row, batch, draws);
    drop(draws, d->threshold, d->train_scale, values + batch.first, batch.count);
  }
}

/* Each kind has a loop of its own, in which the kind is a constant, so that it vectorises. */
VECTORIZED static void activate(activation a, float *values, size_t count) {
#define VALUE_LOOP(kind, source)                                                                             \
  case kind:                                                                                                 \
    for (size_t i = 0; i < count; i++)                                                                       \
      values[i] = activation_value((activation){kind, a.argument}, values[i]);                               \
    break;
  switch (a.kind) { ACTIVATIONS(VALUE_LOOP) }
}

VECTORIZED static void slope(activation a, const float *restrict kept, float scale, float *restrict dy,
                             size_t count) {
#define SLOPE_LOOP(kind, source)                                                                             \
  case kind:                                                                                                 \
    for (size_t i = 0; i < count; i++)                                                                       \
      dy[i] *= activation_slope((activation){kind, a.argument}, kept[i] * scale);                            \
    break;
  switch (a.kind) { ACTIVATIONS(SLOPE_LOOP) }
}

void cpu_activate(activation a, float *values, size_t count) {
  if (a.kind != ACTIVATION_NONE) activate(a, values, count);
}

void cpu_activation_slope(activation a, const float *kept, float scale, float *dy, size_t count) {
  if (a.kind != ACTIVATION_NONE) slope(a, kept, scale, dy, count);
}

void cpu_forward_epilogue(const pass *p, const node *n, size_t row, span units) {
  size_t first = row * n->units + units.first;
  if (p->step && n->kept != n->output)
    memcpy(n->kept + first, n->output + first, units.count * sizeof(float));
  cpu_activate(n->stage.activation, n->output + first, units.count);
  cpu_dropout(p, &n->stage.dropout, row, units, n->output + row * n->units);
}

/* The mask is not stored: where it is needed, it is drawn again. */
void cpu_backward_epilogue(const pass *p, const node *n, size_t row, span units) {
  const dropout *d = &n->stage.dropout;
  activation a = n->stage.activation;
  size_t first = row * n->units + units.first;
  if (d->threshold && activation_masks_dropped(a))
    multiply(n->dy + first, d->train_scale, units.count);
  else
    cpu_dropout(p, d, row, units, n->dy + row * n->units);
  float unscale = d->threshold && !activation_keeps_input(a) ? 1.0f / d->train_scale : 1.0f;
  cpu_activation_slope(a, n->kept + first, unscale, n->dy + first, units.count);
}

VECTORIZED static void add(float *restrict sums, const float *restrict values, size_t count) {
  for (size_t i = 0; i < count; i++) sums[i] += values[i];
}

void cpu_add(float *sums, const float *values, size_t count) { add(sums, values, count); }
