/* Random orders that follow from the seed and from where they are used. */
#pragma once

#include <stdint.h>

/* The key and the counter's last three words (base/random.h); the first counts the draws. */
typedef struct {
  uint64_t seed;
  uint32_t window, epoch, tag;
} shuffle_key;

/* Fills `order` with 0 .. count - 1, every order being equally likely. It is the same for any `threads`. */
void shuffle_fill(int32_t *order, int64_t count, shuffle_key key, int threads);
