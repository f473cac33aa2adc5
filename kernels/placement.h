/* Where a backend keeps its parameters, and the way between that and PyTorch's order.
 *
 * A matrix is row-major, with a row for each output channel and its columns in (y, x, channel) order, to
 * match the order of units. A stage's trained parameters follow each other directly. */
#pragma once

#include "kernels/plan_spec.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A stage's trained parameters start at a multiple of this, and so does every bucket and every shard. */
enum { PLACEMENT_GRAIN = 64 };

/* Of one parameter, in floats. */
typedef struct {
  size_t offset, size; /* padding included */
  /* A matrix. */
  int rows;          /* at least the output channels */
  int pitch;         /* from one row to the next */
  int channel_pitch; /* from one (y, x) to the next: at least stage_group_inputs */
} placement;

/* A backend's padding for a parameter of a stage: all but the offset. */
typedef placement placement_rule(const plan_spec *spec, int index, const parameter *p);

/* Fills a backend's array from one in PyTorch's order. Padding is left as it is. */
void placement_pack(const plan_spec *spec, const placement *places, const float *plain, float *placed);

void placement_unpack(const plan_spec *spec, const placement *places, const float *placed, float *plain);

#ifdef __cplusplus
}
#endif
