/* Flat weight files: every layer's weights as [inputs][outputs], then every layer's biases, and no shapes.
 * FORMAT_BIN is little-endian float32, and FORMAT_TXT is a value a line. */
#pragma once

#include "src/formats/dense.h"
#include "src/formats/format.h"

/* The file's values as they come. Free `*values`, on failure too. */
dt_status flat_read_values(const char *path, file_format format, float **values, size_t *count);

/* Allocates and fills `stack->values` for the layers that the caller has set. Free them, on failure too. */
dt_status flat_read(const char *path, file_format format, dense_stack *stack);
dt_status flat_write(const char *path, file_format format, const dense_stack *stack);
