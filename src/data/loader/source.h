/* A source of training rows: which rows make up each step, and getting them to the device.
 *
 * An epoch is a run of slabs, each good for some whole steps. Resident data is one slab an epoch. The order
 * follows from the seed and the epoch alone, so any step can be sought and the rank count does not matter. */
#pragma once

#include "src/data/loader/loader.h"

/* Rank `rank` of `ranks` takes rows share_start(n, rank) up to share_start(n, rank + 1) of a bunch of n. */
static inline int64_t share_start(int64_t rows, int rank, int ranks) { return rows * rank / ranks; }

/* Steps whose rows are on the device. Every step but the last has a whole bunch. `data.rows` holds this
 * rank's share of each step, one after another. Every rank gets the same cuts. */
typedef struct {
  slab data;
  int64_t first_step, steps; /* within the epoch */
  int last_bunch;            /* global rows in the last of these steps */
} source_slab;

typedef struct source source;

/* The public head of each kind of source. */
struct source {
  int64_t steps, rows;  /* in every epoch, over all ranks */
  uint64_t fingerprint; /* of the data, not its paths; the same on every rank */
  /* Not zero where the data is too large to read ahead and the fingerprint covers a sample of it: a hash of
   * the files' modification times. If only this differs from a checkpoint's, the data may have changed. */
  uint64_t stamp;

  /* The slab that holds `step` of `epoch` (both from 0), ready on the device. The slab before it may then be
   * overwritten, once the steps launched so far have run. The slab after it, in this epoch or the next, is
   * prepared in the background. Not collective. */
  dt_status (*fetch)(source *self, int epoch, int64_t step, source_slab *out);
  void (*close)(source *self);
};

/* What every kind of source is told. */
typedef struct {
  backend_device *device;
  int rank, ranks;
  int bunch;  /* global */
  int epochs; /* of the whole run: no slab is prepared beyond them */
  uint64_t seed;
  bool shuffle;
  int threads; /* that may read or shuffle at once */
} source_options;

/* The descriptors that this rank needs for `rows` rows taken in bunches, the last of which may be short. */
int64_t source_share_rows(const source_options *options, int64_t rows);

/* Takes rows[order[0]], rows[order[1]], ... in bunches, `count` in all, and writes this rank's share of each
 * to `to`. A NULL order is 0, 1, ... Returns how many it wrote. */
int64_t source_deal(const source_options *options, const row_descriptor *rows, const int32_t *order,
                    int64_t count, row_descriptor *to);

/* An epoch of `rows` rows in bunches, cut into slabs of `slab_steps` steps, or else at `cuts`. */
typedef struct {
  int64_t rows;
  int64_t slab_steps;
  const int64_t *cuts; /* NULL, or [loader.slabs + 1] first steps, which last as long as loader.context */
  uint64_t fingerprint, stamp;
  loader_spec loader; /* `device` and `epochs` come from the options, and `slabs` too unless there are cuts */
} source_spec;

/* A source over a loader, whose `fill` writes the descriptors of this rank's share of the slab's steps. Owns
 * loader.context even on failure. */
dt_status source_create(const source_options *options, const source_spec *spec, source **out);
