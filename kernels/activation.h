/* The activations, by PyTorch's formulas: each one's value and slope, for both backends.
 *
 * To add one, give it a row in the list and a case in each switch, and a descriptor in
 * src/net/layers/activations.c. A NaN must go through its value, so that it reaches the loss. */
#pragma once

#include "kernels/portable.h"

#include <stdbool.h>

/* Backward works the slope out from what forward kept. The output y is there anyway; the input z costs a
 * second tensor. */
enum { SLOPE_FROM_OUTPUT, SLOPE_FROM_INPUT };

/* clang-format off */
#define ACTIVATIONS(ROW) \
  ROW(ACTIVATION_NONE, SLOPE_FROM_OUTPUT) \
  ROW(ACTIVATION_SIGMOID, SLOPE_FROM_OUTPUT) \
  ROW(ACTIVATION_TANH, SLOPE_FROM_OUTPUT) \
  ROW(ACTIVATION_RELU, SLOPE_FROM_OUTPUT) \
  ROW(ACTIVATION_LEAKY_RELU, SLOPE_FROM_OUTPUT) \
  ROW(ACTIVATION_GELU, SLOPE_FROM_INPUT) \
  ROW(ACTIVATION_SILU, SLOPE_FROM_INPUT) \
  ROW(ACTIVATION_SCALE, SLOPE_FROM_OUTPUT)
/* clang-format on */

#define ACTIVATION_NAME(kind, source) kind,
typedef enum { ACTIVATIONS(ACTIVATION_NAME) } activation_kind;

typedef struct {
  activation_kind kind;
  float argument; /* the number in the layer's text, where it has one */
} activation;

PORTABLE bool activation_keeps_input(activation a) {
#define ACTIVATION_KEEPS_INPUT(its_kind, source) (a.kind == (its_kind) && (source) == SLOPE_FROM_INPUT) ||
  return ACTIVATIONS(ACTIVATION_KEEPS_INPUT) false;
}

PORTABLE float activation_value(activation a, float z) {
  switch (a.kind) {
  case ACTIVATION_NONE: return z;
  case ACTIVATION_SIGMOID: return math_sigmoid(z);
  case ACTIVATION_TANH: return math_tanh(z);
  case ACTIVATION_RELU: return math_positive_part(z);
  case ACTIVATION_LEAKY_RELU: return z < 0.0f ? a.argument * z : z;
  case ACTIVATION_GELU: return z * math_normal_cdf(z);
  case ACTIVATION_SILU: return z * math_sigmoid(z);
  case ACTIVATION_SCALE: return a.argument * z;
  }
  __builtin_unreachable();
}

/* dy/dz. `kept` is y or z, as the list says. Rounding to bf16 can carry a y just past 1. */
PORTABLE float activation_slope(activation a, float kept) {
  const float y = kept, z = kept;
  switch (a.kind) {
  case ACTIVATION_NONE: return 1.0f;
  case ACTIVATION_SIGMOID: return math_positive_part(y * (1.0f - y));
  case ACTIVATION_TANH: return math_positive_part(1.0f - y * y);
  case ACTIVATION_RELU: return y > 0.0f ? 1.0f : 0.0f;
  case ACTIVATION_LEAKY_RELU: return y > 0.0f ? 1.0f : a.argument;
  case ACTIVATION_GELU: return math_normal_cdf(z) + z * math_normal_density(z);
  case ACTIVATION_SILU: return math_sigmoid(z) * (1.0f + z * (1.0f - math_sigmoid(z)));
  case ACTIVATION_SCALE: return a.argument;
  }
  __builtin_unreachable();
}

/* Dropout stores a dropped unit as 0. Where that alone gives it no slope, backward needs no mask. */
PORTABLE bool activation_masks_dropped(activation a) {
  return !activation_keeps_input(a) && activation_slope(a, 0.0f) == 0.0f;
}
