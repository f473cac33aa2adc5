/* Training rows that do not fit, read a slab at a time.
 *
 * Each epoch puts extents of consecutive rows in a new order and cuts that sequence into substreams.
 * Substream l of L supplies places share_start(n, l, L) onward of every bunch of n, so a rank reads only the
 * substreams that its share of a bunch comes from. What a substream gives to one slab is its window, and the
 * rows in a window are shuffled. None of this depends on the number of ranks. */
#pragma once

#include "src/data/loader/source.h"
#include "src/data/rows/rowset.h"

/* What shapes the order of rows, beside the seed and the bunch. It is settled when a run first starts: keep
 * both numbers in the checkpoint, and hand them back on resuming. Both are 0 for resident data. */
typedef struct {
  int64_t slab_steps; /* steps whose rows are shuffled together */
  int64_t substreams; /* independent streams from which a bunch's rows are dealt */
} stream_order;

/* The order whose slabs let a lone rank stay within `cache` bytes, or else the smallest order there is.
 * `*needed` is what it takes. */
stream_order stream_order_for(const rowset *rows, int bunch, bool shuffle, int64_t cache, int64_t *needed);

/* What a lone rank holds in this order. */
int64_t stream_bytes(const rowset *rows, int bunch, bool shuffle, stream_order order);

dt_status stream_source_open(rowset *rows, const source_options *options, stream_order order, source **out);
