/* Random draws, dropout and activations, forward and backward. */
#include "base/random.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/vector.h"

enum { UNITS_IN_GROUP = 8 };

void cpu_draw(const pass *p, uint32_t tag, size_t row, span units, uint16_t draws[DRAW_BATCH]) {
  random_block blocks[DRAW_BATCH / UNITS_IN_GROUP];
  size_t groups = (units.count + UNITS_IN_GROUP - 1) / UNITS_IN_GROUP;
  random_philox_run(p->plan->spec.seed, (uint32_t)(units.first / UNITS_IN_GROUP),
                    (uint32_t)p->step->global_row + (uint32_t)row, p->step->step, tag, (uint32_t)groups,
                    blocks);
  for (size_t group = 0; group < groups; group++)
    for (uint32_t unit = 0; unit < UNITS_IN_GROUP; unit++)
      draws[group * UNITS_IN_GROUP + unit] = (uint16_t)random_half(blocks[group], unit);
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

/* The mask is not stored. A dropped unit's output is 0, where a sigmoid and a ReLU have no slope; any other
 * activation draws it again. */
void cpu_finish_error(const pass *p, const node *n, size_t row, span units) {
  const dropout *d = &n->stage.dropout;
  activation kind = n->stage.activation;
  float *errors = n->error + row * n->units;
  if (d->threshold && (kind == ACTIVATION_SIGMOID || kind == ACTIVATION_RELU))
    multiply(errors + units.first, d->train_scale, units.count);
  else
    cpu_dropout(p, d, row, units, errors);
  slope(kind, n->output + row * n->units + units.first, d->threshold ? 1.0f / d->train_scale : 1.0f,
        errors + units.first, units.count);
}

VECTORIZED static void add(float *restrict sums, const float *restrict values, size_t count) {
  for (size_t i = 0; i < count; i++) sums[i] += values[i];
}

void cpu_add(float *sums, const float *values, size_t count) { add(sums, values, count); }
