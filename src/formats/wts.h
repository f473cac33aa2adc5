/* BPtrain's .wts file: dense layers as MATLAB level 4 matrices, `weights12`, `bias2`, `weights23`, ... */
#pragma once

#include "base/error.h"

enum { DENSE_MAX_LAYERS = 256 };

/* A run of dense layers. */
typedef struct {
  int count;
  struct {
    int inputs, outputs;
  } layers[DENSE_MAX_LAYERS];
  float *values; /* for each layer, its weights as [outputs][inputs] and then its biases */
} dense_stack;

/* The length of `values`. */
size_t dense_stack_parameters(const dense_stack *stack);

/* Free `stack->values`. */
dt_status wts_read(const char *path, dense_stack *stack);
dt_status wts_write(const char *path, const dense_stack *stack);
