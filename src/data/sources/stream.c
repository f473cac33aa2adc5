#include "src/data/sources/stream.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/random.h"
#include "src/data/loader/reading.h"
#include "src/data/rows/fingerprint.h"
#include "src/data/rows/shuffle.h"

#include <stdlib.h>

/* These decide users' row order. */
enum {
  MOST_SUBSTREAMS = 64,
  FEWEST_SUBSTREAMS = 4,
  WINDOW_EXTENTS = 8,
  SHORTEST_EXTENT = 16,
  MARGINS_IN_EXTENT = 16
};

typedef struct {
  rowset *set;
  source_options options;
  int64_t slab_steps;
  int substreams, first_substream, end_substream; /* in all, and this rank's */
  int64_t extent_rows, extents;                   /* the last extent may be short */

  int32_t *extent_order;
  int ordered_epoch;   /* that `extent_order` is for; -1 for none */
  int64_t short_place; /* the last extent's place in it */

  reading list;
  row_descriptor *rows; /* a slab's, as read */
  int32_t *order;       /* for each of those, the row of its window that is used in its stead */
} stream;

/* ---- Sizes ---- */

/* An extent is long enough that the frames read around it add little. */
static int64_t shortest_extent(const rowset *set) {
  return max64(SHORTEST_EXTENT, (int64_t)MARGINS_IN_EXTENT * reading_margin(set));
}

static stream lay_out(const rowset *set, const source_options *options, stream_order order) {
  stream self = {.set = (rowset *)set,
                 .options = *options,
                 .slab_steps = order.slab_steps,
                 .substreams = (int)order.substreams,
                 .ordered_epoch = -1};
  self.first_substream = (int)share_start(self.substreams, options->rank, options->ranks);
  self.end_substream = (int)divide_up((int64_t)self.substreams * (options->rank + 1), options->ranks);
  int64_t window_rows = max64(order.slab_steps * options->bunch / self.substreams, 1);
  int64_t wanted = max64(window_rows / WINDOW_EXTENTS, min64(shortest_extent(set), window_rows));
  self.extent_rows = max64(min64(wanted, reading_piece_rows(set)), divide_up(set->rows, INT32_MAX));
  self.extents = divide_up(set->rows, self.extent_rows);
  return self;
}

/* The rows that substreams 0 .. substream - 1 supply to the epoch's first `steps` steps. */
static int64_t supplied(const stream *self, int substream, int64_t steps) {
  int bunch = self->options.bunch;
  int64_t rows = min64(steps * bunch, self->set->rows);
  return rows / bunch * share_start(bunch, substream, self->substreams) +
         share_start(rows % bunch, substream, self->substreams);
}

/* The most frames that any part of an extent needs beyond one for each row. */
static int64_t most_spare_frames(const stream *self) {
  int64_t spare = 0;
  if (reading_margin(self->set) == 0) return 0;
  for (int64_t row = 0; row < self->set->rows; row += self->extent_rows) {
    int64_t rows = min64(self->extent_rows, self->set->rows - row);
    spare = max64(spare, reading_frames(self->set, row, rows) - rows);
  }
  return spare + reading_margin(self->set);
}

/* The most that this rank reads for a slab, in any epoch. */
static slab_bytes slab_capacity(const stream *self) {
  const source_options *options = &self->options;
  /* A short last bunch can give a substream, or a rank, one row more than a whole bunch does. */
  int64_t rows = 0, spans = 0;
  if (options->shuffle) {
    spans = self->end_substream - self->first_substream;
    rows = self->slab_steps * (share_start(options->bunch, self->end_substream, self->substreams) -
                               share_start(options->bunch, self->first_substream, self->substreams)) +
           1;
  } else {
    spans = options->ranks > 1 ? self->slab_steps : 1;
    rows = self->slab_steps * source_share_rows(options, options->bunch) + 1;
  }
  /* A span of rows touches an extent at either end, and perhaps the short one, beside its whole ones. Joining
   * neighbouring extents may move the cuts between pieces, by at most one for each piece. */
  int64_t parts = rows / self->extent_rows + 3 * spans, cuts = rows / reading_piece_rows(self->set);
  int64_t spare = parts * most_spare_frames(self) + cuts * reading_margin(self->set);
  return reading_bytes(
      self->set, rows * rowset_stride(self->set) + min64(spare, rows * reading_margin(self->set)), rows);
}

/* Two slabs, and the descriptors and order of the one being filled. */
static int64_t bytes_held(const stream *self) {
  slab_bytes each = slab_capacity(self);
  size_t orders = each.rows / sizeof(row_descriptor) * sizeof(int32_t);
  return (int64_t)(2 * (each.frames + each.targets) + 3 * each.rows + orders);
}

static bool is_known(stream_order order, int bunch) {
  return order.substreams >= 1 && order.substreams <= MOST_SUBSTREAMS && order.slab_steps >= 1 &&
         order.slab_steps <= INT32_MAX / bunch;
}

int64_t stream_bytes(const rowset *rows, int bunch, bool shuffle, stream_order order) {
  if (!is_known(order, bunch)) return 0; /* stream_source_open refuses it */
  stream trial = lay_out(rows, &(source_options){.ranks = 1, .bunch = bunch, .shuffle = shuffle}, order);
  return bytes_held(&trial);
}

stream_order stream_order_for(const rowset *rows, int bunch, bool shuffle, int64_t cache, int64_t *needed) {
  slab_bytes row = reading_bytes(rows, rowset_stride(rows), 1);
  int64_t slab_rows = min64(cache / 2 / (int64_t)(row.frames + row.targets + row.rows), rows->rows);
  slab_rows =
      min64(slab_rows,
            INT32_MAX / 2 / (rowset_stride(rows) + reading_margin(rows))); /* descriptors count in 32 bits */
  stream_order order = {.slab_steps = max64(slab_rows / bunch, 1), .substreams = MOST_SUBSTREAMS};
  while (
      order.substreams > FEWEST_SUBSTREAMS &&
      (order.substreams > bunch || slab_rows / order.substreams < WINDOW_EXTENTS / 2 * shortest_extent(rows)))
    order.substreams /= 2;
  for (;;) {
    *needed = stream_bytes(rows, bunch, shuffle, order);
    if (*needed <= cache || order.slab_steps == 1) return order;
    double fitting = (double)order.slab_steps * (double)cache / (double)*needed;
    order.slab_steps = max64(min64((int64_t)fitting, order.slab_steps - 1), 1);
  }
}

/* ---- Filling a slab ---- */

static void order_extents(stream *self, int epoch) {
  if (self->ordered_epoch == epoch) return;
  shuffle_key key = {
      .seed = self->options.seed, .epoch = (uint32_t)epoch, .tag = RANDOM_TAG(RANDOM_ORDER, 1)};
  shuffle_fill(self->extent_order, self->extents, key, 1);
  for (int64_t place = 0; place < self->extents; place++)
    if (self->extent_order[place] == self->extents - 1) self->short_place = place;
  self->ordered_epoch = epoch;
}

/* Plans the reading of places first .. end - 1 of the epoch's sequence of rows. */
static dt_status add_sequence(stream *self, int64_t first, int64_t end) {
  int64_t missing = self->extents * self->extent_rows - self->set->rows;
  int64_t gap = (self->short_place + 1) * self->extent_rows - missing;
  while (first < end) {
    int64_t padded = first < gap ? first : first + missing; /* as if every extent were whole */
    int64_t extent = self->extent_order[padded / self->extent_rows];
    int64_t row = extent * self->extent_rows + padded % self->extent_rows;
    int64_t rows = min64(end - first, min64((extent + 1) * self->extent_rows, self->set->rows) - row);
    DT_TRY(reading_add(&self->list, row, rows));
    first += rows;
  }
  return DT_OK;
}

static int compare_pieces(const void *left, const void *right) {
  const piece *a = left, *b = right;
  return (a->row > b->row) - (a->row < b->row);
}

/* In the files' order, so that a compressed chunk is unpacked once for all the extents that lie in it. */
static dt_status read_slab(stream *self, slab_job *job, row_descriptor *rows) {
  int threads = reading_threads(self->set, self->options.device, self->options.threads);
  job->upload = reading_bytes(self->set, self->list.frames, self->list.rows);
  if (self->list.count > 0) qsort(self->list.pieces, (size_t)self->list.count, sizeof(piece), compare_pieces);
  return reading_read(&self->list, threads, (slab_memory){job->host.frames, job->host.targets, rows});
}

/* Writes this rank's places of one bunch, each from the next row of its substream's window. */
static row_descriptor *deal_bunch(const stream *self, int64_t bunch, const int64_t *windows, int64_t *used,
                                  row_descriptor *to) {
  int64_t first = share_start(bunch, self->options.rank, self->options.ranks);
  int64_t end = share_start(bunch, self->options.rank + 1, self->options.ranks);
  for (int substream = self->first_substream; substream < self->end_substream; substream++) {
    int64_t substream_end = share_start(bunch, substream + 1, self->substreams);
    for (int64_t place = share_start(bunch, substream, self->substreams); place < substream_end; place++) {
      int64_t row = windows[substream] + self->order[windows[substream] + used[substream]++];
      if (place >= first && place < end) *to++ = self->rows[row];
    }
  }
  return to;
}

static dt_status fill_shuffled(void *context, slab_job *job) {
  stream *self = context;
  int bunch = self->options.bunch;
  int64_t steps = divide_up(self->set->rows, bunch), first_step = job->index * self->slab_steps;
  int64_t end_step = min64(first_step + self->slab_steps, steps);
  int64_t windows[MOST_SUBSTREAMS] = {0},
          used[MOST_SUBSTREAMS] = {0}; /* where each substream's rows start, and how many are dealt */
  order_extents(self, job->epoch);
  reading_clear(&self->list);
  for (int substream = self->first_substream; substream < self->end_substream; substream++) {
    int64_t start = supplied(self, substream, steps);
    int64_t first = start + supplied(self, substream + 1, first_step) - supplied(self, substream, first_step);
    int64_t end = start + supplied(self, substream + 1, end_step) - supplied(self, substream, end_step);
    windows[substream] = self->list.rows;
    DT_TRY(add_sequence(self, first, end));
    shuffle_key key = {self->options.seed, (uint32_t)job->index, (uint32_t)job->epoch,
                       RANDOM_TAG(RANDOM_ORDER, 2 + substream)};
    shuffle_fill(self->order + windows[substream], end - first, key, 1);
  }
  DT_TRY(read_slab(self, job, self->rows));
  row_descriptor *to = job->host.rows;
  for (int64_t step = first_step; step < end_step; step++)
    to = deal_bunch(self, min64(bunch, self->set->rows - step * bunch), windows, used, to);
  job->upload.rows = (size_t)(to - job->host.rows) * sizeof *to;
  return DT_OK;
}

/* In file order there are no substreams: a rank reads its share of each bunch. */
static dt_status fill_in_order(void *context, slab_job *job) {
  stream *self = context;
  const source_options *options = &self->options;
  int64_t slab_rows = self->slab_steps * options->bunch;
  int64_t end = min64((job->index + 1) * slab_rows, self->set->rows);
  reading_clear(&self->list);
  for (int64_t row = job->index * slab_rows; row < end; row += options->bunch) {
    int64_t bunch = min64(options->bunch, end - row);
    DT_TRY(reading_add(&self->list, row + share_start(bunch, options->rank, options->ranks),
                       source_share_rows(options, bunch)));
  }
  return read_slab(self, job, job->host.rows);
}

/* ---- The source ---- */

static void close_stream(void *context) {
  stream *self = context;
  rowset_release(self->set);
  reading_free(&self->list);
  free(self->extent_order);
  free(self->rows);
  free(self->order);
  free(self);
}

static dt_status allocate_orders(stream *self, size_t slab_rows) {
  DT_TRY(DT_NEW(self->extent_order, (size_t)self->extents));
  DT_TRY(DT_NEW(self->rows, slab_rows));
  return DT_NEW(self->order, slab_rows);
}

dt_status stream_source_open(rowset *rows, const source_options *options, stream_order order, source **out) {
  if (!is_known(order, options->bunch))
    return DT_FAIL(
        DT_BAD_INPUT,
        "The checkpoint holds a row order that this dtrain does not know. Use the one that wrote it.");
  source_spec spec = {
      .rows = rows->rows, .slab_steps = order.slab_steps, .stamp = fingerprint_stamp(rows->data)};
  DT_TRY(fingerprint_sample(rows, &spec.fingerprint));
  stream *self = NULL;
  DT_TRY(DT_NEW(self, 1));
  *self = lay_out(rowset_retain(rows), options, order);
  self->list.set = rows;
  slab_bytes capacity = slab_capacity(self);
  if (options->shuffle && allocate_orders(self, capacity.rows / sizeof(row_descriptor)) != DT_OK) {
    close_stream(self);
    return DT_FAILED;
  }
  spec.loader = (loader_spec){.repeats = !options->shuffle,
                              .capacity = capacity,
                              .staging = capacity,
                              .fixed = reading_types(rows),
                              .context = self,
                              .fill = options->shuffle ? fill_shuffled : fill_in_order,
                              .close = close_stream};
  return source_create(options, &spec, out);
}
