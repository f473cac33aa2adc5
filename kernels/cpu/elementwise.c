/* Random draws, dropout and activations, forward and backward. */
#include "base/random.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/vector.h"

enum { UNITS_IN_GROUP = 8 };

/* A vector lane for each group. */
VECTORIZED static void draw_groups(uint64_t seed, uint32_t first, uint32_t count, uint32_t row, uint32_t step,
                                   uint32_t tag, uint16_t *restrict draws) {
  for (size_t group = 0; group < count; group++) {
    random_block block = random_philox(seed, first + (uint32_t)group, row, step, tag);
    for (uint32_t unit = 0; unit < UNITS_IN_GROUP; unit++)
      draws[group * UNITS_IN_GROUP + unit] = (uint16_t)random_half(block, unit);
  }
}

void cpu_draw(const pass *p, uint32_t tag, size_t row, span units, uint16_t draws[DRAW_BATCH]) {
  draw_groups(p->plan->spec.seed, (uint32_t)(units.first / UNITS_IN_GROUP),
              (uint32_t)((units.count + UNITS_IN_GROUP - 1) / UNITS_IN_GROUP),
              (uint32_t)p->step->global_row + (uint32_t)row, p->step->step, tag, draws);
}

VECTORIZED static void drop(const uint16_t *draws, uint32_t threshold, float scale, float *values,
                            size_t count) {
  for (size_t i = 0; i < count; i++) {
    float kept = values[i] * scale;
    values[i] = draws[i] < threshold ? 0.0f : kept;
  }
}

void cpu_dropout(const pass *p, const dropout *d, size_t row, span units, float *values) {
  if (d->threshold == 0) return;
  if (!p->step) {
    for (size_t i = units.first; i < span_end(units); i++) values[i] *= d->eval_scale;
    return;
  }
  uint16_t draws[DRAW_BATCH] = {0};
  SPAN_EACH(batch, units, DRAW_BATCH) {
    cpu_draw(p, RANDOM_TAG(RANDOM_DROPOUT, d->layer), row, batch, draws);
    drop(draws, d->threshold, d->train_scale, values + batch.first, batch.count);
  }
}

VECTORIZED static void activate(activation kind, float *values, size_t count) {
  switch (kind) {
  case ACTIVATION_NONE: break;
  case ACTIVATION_SIGMOID:
    for (size_t i = 0; i < count; i++) values[i] = 1.0f / (2.0f + vector_expm1(-values[i]));
    break;
  case ACTIVATION_TANH:
    for (size_t i = 0; i < count; i++) {
      float grown = vector_expm1(2.0f * values[i]);
      values[i] = grown / (grown + 2.0f);
    }
    break;
  case ACTIVATION_RELU:
    for (size_t i = 0; i < count; i++) values[i] = values[i] < 0.0f ? 0.0f : values[i];
    break;
  }
}

void cpu_activate(activation kind, float *values, size_t count) { activate(kind, values, count); }

VECTORIZED static void slope(activation kind, const float *restrict outputs, float scale,
                             float *restrict errors, size_t count) {
  switch (kind) {
  case ACTIVATION_NONE: break;
  case ACTIVATION_SIGMOID:
    for (size_t i = 0; i < count; i++) errors[i] *= outputs[i] * scale * (1.0f - outputs[i] * scale);
    break;
  case ACTIVATION_TANH:
    for (size_t i = 0; i < count; i++) errors[i] *= 1.0f - (outputs[i] * scale) * (outputs[i] * scale);
    break;
  case ACTIVATION_RELU:
    for (size_t i = 0; i < count; i++) errors[i] = outputs[i] <= 0.0f ? 0.0f : errors[i];
    break;
  }
}

void cpu_activation_slope(activation kind, const float *outputs, float scale, float *errors, size_t count) {
  slope(kind, outputs, scale, errors, count);
}

void cpu_finish_output(const pass *p, const node *n, size_t row, span units) {
  float *output = n->output + row * n->units;
  activate(n->stage.activation, output + units.first, units.count);
  cpu_dropout(p, &n->stage.dropout, row, units, output);
}

/* The mask is drawn again, not stored. A dropped unit has lost its activation, but its error is
 * zero anyway. */
void cpu_finish_error(const pass *p, const node *n, size_t row, span units) {
  const dropout *d = &n->stage.dropout;
  size_t first = row * n->units + units.first;
  cpu_dropout(p, d, row, units, n->error + row * n->units);
  slope(n->stage.activation, n->output + first, d->threshold ? 1.0f / d->train_scale : 1.0f, n->error + first,
        units.count);
}

VECTORIZED static void add(float *restrict sums, const float *restrict values, size_t count) {
  for (size_t i = 0; i < count; i++) sums[i] += values[i];
}

void cpu_add(float *sums, const float *values, size_t count) { add(sums, values, count); }
