/* A run of dense layers: what .wts, .bin and .txt files hold. */
#pragma once

#include "src/formats/registry.h"

enum { DENSE_MAX_LAYERS = 1024 };

typedef struct {
  int inputs, outputs;
} dense_layer;

typedef struct {
  int count;
  dense_layer layers[DENSE_MAX_LAYERS];
  float *values; /* for each layer, its weights as [outputs][inputs] and then its biases */
} dense_stack;

static inline size_t dense_weights(dense_layer l) { return (size_t)l.inputs * (size_t)l.outputs; }

/* The length of `values`. */
size_t dense_stack_parameters(const dense_stack *stack);

/* Turns from[rows][columns] into to[columns][rows]: these files hold weights as [inputs][outputs]. */
void dense_transpose(const float *from, int rows, int columns, float *to);

/* A format of such files. Free what `read` and `read_values` allocate, on failure too. */
typedef struct dense_ops {
  /* Allocates and fills `stack->values`. With HOLDS_FLAT_WEIGHTS the caller has set the layers. */
  dt_status (*read)(const char *path, dense_stack *stack);
  dt_status (*write)(const char *path, const dense_stack *stack);
  /* With HOLDS_FLAT_WEIGHTS: the values in the file's own order. */
  dt_status (*read_values)(const char *path, float **values, size_t *count);
} dense_ops;
