/* Reading rows into a slab's host memory: their frames once, a target and a descriptor for each. */
#pragma once

#include "src/data/loader/loader.h"
#include "src/data/rows/rowset.h"

/* Consecutive rows of a row set that one thread reads in one go, and their places in a slab. */
typedef struct {
  int64_t row, rows;
  int64_t first_frame, frames; /* in the slab; more than `rows` by what windows reach beyond their anchors */
  int64_t first_row;           /* in the slab: the place of its first descriptor */
} piece;

/* The pieces that make up a slab, in order. */
typedef struct {
  const rowset *set;
  piece *pieces;
  int64_t count, capacity;
  int64_t rows, frames; /* in all */
} reading;

/* The rows in the largest piece: about a megabyte. */
int64_t reading_piece_rows(const rowset *set);

/* The frames that rows row .. row + rows - 1 need as one piece. */
int64_t reading_frames(const rowset *set, int64_t row, int64_t rows);

/* The most frames that cutting a run of rows in two can add. */
int reading_margin(const rowset *set);

/* Appends rows row .. row + rows - 1. */
dt_status reading_add(reading *list, int64_t row, int64_t rows);

/* Empties the list, keeping its memory. */
void reading_clear(reading *list);
void reading_free(reading *list);

slab_bytes reading_bytes(const rowset *set, int64_t frames, int64_t rows);

/* Reads one piece to the start of `to`; its descriptors count from its places in the slab. Any thread. */
dt_status reading_read_piece(const rowset *set, const piece *part, slab_memory to);

/* Where a piece lies in a whole slab's memory. */
slab_memory reading_place(const rowset *set, const piece *part, slab_memory whole);

/* How many of `threads` should read while steps run: on the CPU the cores are busy, and one keeps up. */
int reading_background_threads(const backend_device *device, int threads);

/* The same for reading these rows, which one thread does not keep up with if they are pictures. */
int reading_threads(const rowset *set, const backend_device *device, int threads);

/* Reads every piece to its place in `to`. */
dt_status reading_read(const reading *list, int threads, slab_memory to);

/* A slab with the types of a row set's data and no memory. */
static inline slab reading_types(const rowset *set) {
  return (slab){.frame_type = set->data->frame_type, .target_type = set->data->target_type};
}
