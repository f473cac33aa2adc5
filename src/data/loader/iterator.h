/* Rows in file order, as slabs on the device, for validation, `eval` and `predict`. An iterator can be
 * repeated.
 */
#pragma once

#include "src/data/loader/loader.h"
#include "src/data/rows/rowset.h"

typedef struct {
  backend_device *device;
  int batch_rows;  /* the plan's eval_rows: slabs and shares are whole batches, but for the very last */
  int rank, ranks; /* 0 and 1 for every row */
  int node_ranks;  /* that share this host's memory, whether they iterate or not; 0 counts as 1 */
  int64_t cache; /* the most bytes to hold; 0 for a part of what is free. Rows that fit stay on the device. */
  int64_t most_rows; /* in a slab, to bound the caller's own buffers; 0 for no limit */
  int threads;
} iterator_options;

/* Rows counted by their targets, of which a sequence has one for each live frame. */
typedef struct {
  int64_t total;        /* over all ranks */
  int64_t first, count; /* this rank's */
} target_share;

typedef struct {
  int64_t total_rows;       /* over all ranks */
  int64_t first_row, rows;  /* this rank's share, which may be empty */
  int64_t slabs, slab_rows; /* every slab but the last has `slab_rows` rows */
  target_share targets;
  loader *loader;
} iterator;

typedef struct {
  slab data;         /* its descriptors 0 .. rows - 1 are ... */
  int64_t first_row; /* ... the rows from this one on */
  int64_t rows;
} iterator_slab;

/* Rows that fit are read and checked here, and others as they are reached. Not collective. */
dt_status iterator_open(rowset *rows, const iterator_options *options, iterator **out);

/* Slab `index`, from 0 to slabs - 1. It lasts until the next fetch. From the thread that drives the plan. */
dt_status iterator_fetch(iterator *self, int64_t index, iterator_slab *out);

void iterator_close(iterator *self); /* takes NULL */

/* For rows that do not come from files. iterator_share gives an iterator with this rank's share of
 * `total_rows` rows in slabs of about `slab_rows` rows, and no loader yet. iterator_create adds one, whose
 * slab i is rows first_row + i * slab_rows onward; it sets the spec's `epochs`, `slabs` and `repeats`, and
 * owns its context even on failure. */
iterator iterator_share(const iterator_options *options, int64_t total_rows, int64_t slab_rows);
dt_status iterator_create(iterator share, const loader_spec *spec, iterator **out);
