/* Where a backend keeps its parameters, and the way between that and PyTorch's order.
 *
 * A weighted stage is a row-major matrix with a row for each output channel and its columns in (y, x,
 * channel) order, to match the order of units, and then a bias for each row. Each backend picks the padding.
 */
#pragma once

#include "kernels/stage.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  size_t weights, biases; /* offsets in floats; the biases follow the matrix directly */
  int rows;               /* at least the output channels; 0 for a stage without weights */
  int pitch;              /* floats from one row to the next */
  int channel_pitch;      /* floats from one (y, x) to the next: at least the input channels */
} placement;

/* Fills a backend's array from one in PyTorch's order. Padding is left as it is. */
void placement_pack(const stage *stages, const placement *places, int count, const float *plain,
                    float *placed);

void placement_unpack(const stage *stages, const placement *places, int count, const float *placed,
                      float *plain);

#ifdef __cplusplus
}
#endif
