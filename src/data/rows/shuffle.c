/* Fisher and Yates's shuffle, inside out. Every rank shuffles all rows, and a small net or many GPUs may use
 * them faster than one core draws. So the draws come first, on any number of threads, and the swaps then know
 * ahead which memory they will need. */
#include "src/data/rows/shuffle.h"

#include "base/integer.h"
#include "base/parallel.h"
#include "base/random.h"

enum { JOB_ROWS = 1 << 16, BATCH_ROWS = 512, SWAPS_AHEAD = 32 };

typedef struct {
  int32_t *places;
  int64_t count;
  shuffle_key key;
} drawing;

/* places[row] is from 0 to `row`. A draw takes 64 bits, so that its bias is nil at any count. */
static dt_status draw_places(void *context, int64_t index, int worker) {
  (void)worker;
  const drawing job = *(const drawing *)context;
  random_block blocks[BATCH_ROWS / 2];
  int64_t end = min64((index + 1) * JOB_ROWS, job.count);
  for (int64_t first = index * JOB_ROWS; first < end; first += BATCH_ROWS) {
    uint32_t rows = (uint32_t)min64(BATCH_ROWS, end - first);
    random_philox_run(job.key.seed, (uint32_t)(first / 2), job.key.window, job.key.epoch, job.key.tag,
                      (rows + 1) / 2, blocks);
    for (size_t i = 0; i < rows; i++) {
      const uint32_t *draw = &blocks[i / 2].word[i % 2 * 2];
      uint64_t choices = (uint64_t)first + i + 1;
      job.places[(size_t)first + i] = (int32_t)((draw[1] * choices + (draw[0] * choices >> 32)) >> 32);
    }
  }
  return DT_OK;
}

void shuffle_fill(int32_t *order, int64_t count, shuffle_key key, int threads) {
  (void)parallel_run(threads, divide_up(count, JOB_ROWS), draw_places, &(drawing){order, count, key});
  for (int64_t i = 0; i < count; i++) {
    __builtin_prefetch(&order[order[min64(i + SWAPS_AHEAD, count - 1)]], 1);
    int32_t place = order[i];
    order[i] = order[place];
    order[place] = (int32_t)i;
  }
}
