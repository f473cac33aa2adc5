/* Arithmetic on counts. */
#pragma once

#include <stdint.h>

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }

/* How many parts of `part` it takes to hold `count`. */
static inline int64_t divide_up(int64_t count, int64_t part) { return (count + part - 1) / part; }

/* The i below `count` with starts[i] <= value < starts[i + 1], where the starts do not fall. */
static inline int64_t interval_find(const int64_t *starts, int64_t count, int64_t value) {
  int64_t low = 0, high = count - 1;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (value < starts[middle + 1])
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}
