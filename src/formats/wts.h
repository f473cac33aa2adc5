/* BPtrain's .wts file: dense layers as MATLAB level 4 matrices, `weights12`, `bias2`, `weights23`, ... */
#pragma once

#include "src/formats/dense.h"

#include <stdbool.h>
#include <stdint.h>

/* Whether a file that starts with these `bytes`, at least 20, starts with a named matrix. */
bool wts_match(const uint8_t *head, size_t bytes);

/* Also reads the doubles that MATLAB and SciPy save by default. Free `stack->values`, on failure too. */
dt_status wts_read(const char *path, dense_stack *stack);
dt_status wts_write(const char *path, const dense_stack *stack);
