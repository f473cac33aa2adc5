/* A row of a net's table of parameters. Initial values, files, the optimiser, buckets and shards all go by
 * that table.
 *
 * Outside a backend the values are one float array, in the table's order, each tensor as PyTorch has it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PARAMETER_MAX_RANK = 4 };

typedef enum {
  PARAMETER_MATRIX,    /* [out][in] or [out][in][y][x]: a GEMM's operand. It alone decays */
  PARAMETER_VECTOR,    /* such as a bias: always read in fp32 */
  PARAMETER_STATISTIC, /* a vector that forward keeps up, and that has no gradient */
} parameter_role;

/* What a new run gives it. */
typedef enum {
  START_ZERO,
  START_ONE,
  START_RANDOM,
  START_BIAS, /* the value that the run has for biases */
} parameter_start;

typedef struct {
  const char *name; /* within its layer, as in PyTorch: "weight" */
  int layer;        /* the index of that */
  parameter_role role;
  parameter_start start;
  bool frozen;
  int rank;
  int64_t dims[PARAMETER_MAX_RANK];
  size_t offset, count; /* in the float array */
} parameter;

static inline bool parameter_is_trained(const parameter *p) {
  return p->role != PARAMETER_STATISTIC && !p->frozen;
}
