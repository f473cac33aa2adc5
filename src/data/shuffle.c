#include "src/data/shuffle.h"

#include "base/random.h"

/* Fisher and Yates's shuffle, inside out. A draw takes 64 bits, so that its bias is nil at any count. */
void shuffle_fill(int32_t *order, int64_t count, shuffle_key key) {
  random_block block = {{0}};
  for (int64_t i = 0; i < count; i++) {
    if (i % 2 == 0) block = random_philox(key.seed, (uint32_t)(i / 2), key.window, key.epoch, key.tag);
    uint64_t low = block.word[i % 2 * 2], high = block.word[i % 2 * 2 + 1], choices = (uint64_t)i + 1;
    uint64_t place = (high * choices + (low * choices >> 32)) >> 32;
    order[i] = (int32_t)i;
    order[i] = order[place];
    order[place] = (int32_t)i;
  }
}
