/* A run of random numbers for one mixture or one generated sound. What it gives depends only on its address,
 * so any of them can be drawn again on any rank. */
#pragma once

#include "base/random.h"

#include <math.h>
#include <stdbool.h>

/* These values decide users' results: append, never renumber. */
typedef enum {
  DRAWS_MIXTURE = 0,
  DRAWS_PIECE_ORDER = 1,
  DRAWS_ROW_ORDER = 2,
  DRAWS_HELD_OUT = 3,
  DRAWS_SOUND = 4,
  DRAWS_BABBLE = 5,
  DRAWS_ROOM = 6,
} draws_use;

typedef struct {
  uint64_t seed;
  draws_use use;
  uint32_t epoch, item;
  uint32_t taken; /* words so far */
  random_block block;
} draws;

static inline draws draws_start(uint64_t seed, draws_use use, int epoch, int64_t item) {
  return (draws){.seed = seed, .use = use, .epoch = (uint32_t)epoch, .item = (uint32_t)item};
}

/* In (0, 1). Draw once in an expression: C leaves the order of two calls open. */
static inline double draw_fraction(draws *d) {
  if (d->taken % 4 == 0)
    d->block = random_philox(d->seed, d->taken / 4, d->item, d->epoch, RANDOM_TAG(RANDOM_MIXTURE, d->use));
  return (d->block.word[d->taken++ % 4] + 0.5) * 0x1p-32;
}

static inline bool draw_chance(draws *d, double chance) { return draw_fraction(d) < chance; }

static inline int64_t draw_below(draws *d, int64_t count) {
  return (int64_t)(draw_fraction(d) * (double)count);
}

static inline double draw_between(draws *d, double low, double high) {
  return low + (high - low) * draw_fraction(d);
}

/* Every octave between two positive limits is as likely as any other. */
static inline double draw_ratio(draws *d, double low, double high) {
  return low * pow(high / low, draw_fraction(d));
}
