/* A source of training rows: which rows make up each step, and getting them to the device.
 *
 * An epoch is a run of slabs, each good for some whole steps. Resident data is one slab an epoch. The order
 * follows from the seed and the epoch alone, so any step can be sought and the rank count does not matter. */
#pragma once

#include "kernels/backend.h"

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

  /* The slab that holds `step` of `epoch` (both from 0), ready on the device. The slab before it may then be
   * overwritten, once the steps launched so far have run. The slab after it, in this epoch or the next, is
   * prepared in the background. Not collective. */
  dt_status (*fetch)(source *self, int epoch, int64_t step, source_slab *out);
  void (*close)(source *self);
};
