/* Counter-based random numbers: Philox4x32-10 (Salmon et al., 2011), equal to cuRAND's.
 *
 * A value depends on where it is used and never on who asks or when. That is why any number of ranks, either
 * backend and a resumed run all draw the same. The key is the seed, and the counter is
 * (unit / 8, row of the global bunch, step, purpose and layer). */
#pragma once

#include <stdint.h>

/* These values decide users' results: append, never renumber. */
typedef enum {
  RANDOM_DROPOUT = 0,
  RANDOM_POOL = 1,
  RANDOM_WEIGHTS = 2,
  RANDOM_ORDER = 3,
  RANDOM_SPLIT = 4,
  RANDOM_MIXTURE = 5,
  RANDOM_SYNTHETIC = 6,
  RANDOM_AUGMENT = 7,
} random_purpose;

typedef struct {
  uint32_t word[4];
} random_block;

/* The counter's last word. */
#define RANDOM_TAG(purpose, layer) ((uint32_t)(purpose) << 16 | (uint32_t)(layer))

#define RANDOM_ROUNDS 10
#define RANDOM_FACTOR_0 0xD2511F53u
#define RANDOM_FACTOR_1 0xCD9E8D57u
#define RANDOM_KEY_STEP_0 0x9E3779B9u
#define RANDOM_KEY_STEP_1 0xBB67AE85u

static inline random_block random_philox(uint64_t seed, uint32_t group, uint32_t row, uint32_t step,
                                         uint32_t tag) {
  uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
  uint32_t c0 = group, c1 = row, c2 = step, c3 = tag;
  for (int round = 0; round < RANDOM_ROUNDS; round++) {
    uint64_t first = (uint64_t)RANDOM_FACTOR_0 * c0, second = (uint64_t)RANDOM_FACTOR_1 * c2;
    c0 = (uint32_t)(second >> 32) ^ c1 ^ key0;
    c1 = (uint32_t)second;
    c2 = (uint32_t)(first >> 32) ^ c3 ^ key1;
    c3 = (uint32_t)first;
    key0 += RANDOM_KEY_STEP_0;
    key1 += RANDOM_KEY_STEP_1;
  }
  random_block block = {{c0, c1, c2, c3}};
  return block;
}

/* The blocks of `count` groups from `group` on, faster than one by one. Host code only. */
void random_philox_run(uint64_t seed, uint32_t group, uint32_t row, uint32_t step, uint32_t tag,
                       uint32_t count, random_block *blocks);

/* The 16 bits of `unit`, from the block drawn for unit / 8. A word's low half comes first. */
static inline uint32_t random_half(random_block block, uint32_t unit) {
  return block.word[unit % 8 / 2] >> (unit % 2 * 16) & 0xFFFFu;
}

/* A word as a value in [0, 1). */
static inline float random_fraction(uint32_t word) { return (float)(word >> 8) * 0x1p-24f; }
