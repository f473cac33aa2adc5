/* Arithmetic on counts. */
#pragma once

#include <stdint.h>

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }

/* How many parts of `part` it takes to hold `count`. */
static inline int64_t divide_up(int64_t count, int64_t part) { return (count + part - 1) / part; }
