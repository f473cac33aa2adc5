/* BPtrain's rows and their order: chunks of whole windows, shuffled by the drand48 generator. */
#pragma once

#include "src/data/loader/source.h"
#include "src/data/rows/rowset.h"

/* The state that erand48 and nrand48 take. */
typedef struct {
  unsigned short words[3];
} rand48;

/* As srand48 leaves it. */
static inline rand48 rand48_seeded(int64_t seed) {
  return (rand48){{0x330E, (unsigned short)seed, (unsigned short)((uint64_t)seed >> 16)}};
}

/* The rows of a range of sentences, in chunks of `chunk_rows`. Where a chunk ends inside a sentence, the
 * frames after its last window count as a new sentence. */
dt_status chunks_select(dataset *data, row_rule rule, data_range sentences, int64_t chunk_rows, rowset **out);

/* A full chunk is always followed by another, even if that has no rows, unless it ends with the file. The
 * empty one takes part in the chunks' shuffle, and so changes the order of every row. */
int64_t chunks_count(const rowset *set, int64_t chunk_rows);

typedef struct {
  int64_t row, rows;
  rand48 random; /* as it stands when the chunk is shuffled */
} chunk;

/* An epoch's chunks, in the order of their visits. Each drops its last short bunch. */
typedef struct {
  rowset *set;
  int64_t count;
  chunk *chunks;
  int64_t *first_steps; /* [count + 1] */
} chunk_order;

/* Free the order even on failure. It borrows `set`. */
dt_status chunks_plan(rowset *set, int64_t chunk_rows, int bunch, rand48 random, chunk_order *order);
void chunks_free(chunk_order *order);

/* One epoch, a slab for each chunk. The order has at least one step, and outlives the source. */
dt_status chunks_source_open(const chunk_order *order, const source_options *options, source **out);
