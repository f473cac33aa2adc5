/* Values of more than one number, as options hold them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `a,b,c`. Empty only if the key has no value. */
typedef struct {
  const double *values;
  int count;
} number_list;

/* The value for an epoch (from 0): the last one repeats. */
static inline double number_list_at(number_list list, int epoch) {
  return list.values[epoch < list.count ? epoch : list.count - 1];
}

/* Whether some value is not zero. */
static inline bool number_list_any(number_list list) {
  for (int i = 0; i < list.count; i++)
    if (list.values[i] != 0) return true;
  return false;
}

/* `low:high`, or one number for both. */
typedef struct {
  double low, high;
} number_span;

/* `a,b:c`. */
typedef struct {
  const number_span *spans;
  int count;
} span_list;

/* `500` or `30s`: exactly one of the two is positive. */
typedef struct {
  int64_t steps;
  double seconds;
} interval;
