#include "src/formats/weights/dense.h"

size_t dense_stack_parameters(const dense_stack *stack) {
  size_t count = 0;
  for (int i = 0; i < stack->count; i++)
    count += dense_weights(stack->layers[i]) + (size_t)stack->layers[i].outputs;
  return count;
}

void dense_transpose(const float *from, int rows, int columns, float *to) {
  enum { BAND = 16 }; /* rows taken together, so that each cache line of `to` is written whole */
  for (int first = 0; first < rows; first += BAND) {
    int end = rows - first < BAND ? rows : first + BAND;
    for (int column = 0; column < columns; column++)
      for (int row = first; row < end; row++)
        to[(size_t)column * rows + row] = from[(size_t)row * columns + column];
  }
}
