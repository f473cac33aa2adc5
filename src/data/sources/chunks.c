#include "src/data/sources/chunks.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/data/loader/reading.h"
#include "src/data/rows/fingerprint.h"

#include <stdlib.h>

dt_status chunks_select(dataset *data, row_rule rule, data_range sentences, int64_t chunk_rows,
                        rowset **out) {
  const int64_t *starts = data->inputs->starts;
  int64_t most_cuts = (starts[sentences.end] - starts[sentences.first]) / chunk_rows;
  DT_TRY(rowset_create(data, rule, sentences.end - sentences.first + most_cuts, out));
  for (int64_t s = sentences.first; s < sentences.end; s++)
    for (int64_t first = starts[s]; first < starts[s + 1];) {
      int64_t rows_wanted = chunk_rows - (*out)->rows % chunk_rows;
      int64_t end = min64(first + rows_wanted + rule.context - 1, starts[s + 1]);
      rowset_add(*out, first, end, first, end - 1);
      first = end;
    }
  return DT_OK;
}

int64_t chunks_count(const rowset *set, int64_t chunk_rows) {
  int64_t end = rowset_anchor(set, set->rows - 1) - set->rule.offset + set->rule.context;
  return end == set->data->inputs->rows ? divide_up(set->rows, chunk_rows) : set->rows / chunk_rows + 1;
}

/* Takes count - 1 draws. */
static void shuffle(int32_t *shuffled, int64_t count, rand48 *random) {
  for (int64_t i = 0; i < count; i++) shuffled[i] = (int32_t)i;
  for (int64_t last = count - 1; last > 0; last--) {
    int64_t drawn = nrand48(random->words) % (last + 1);
    int32_t moved = shuffled[drawn];
    shuffled[drawn] = shuffled[last];
    shuffled[last] = moved;
  }
}

dt_status chunks_plan(rowset *set, int64_t chunk_rows, int bunch, rand48 random, chunk_order *order) {
  *order = (chunk_order){.set = set, .count = chunks_count(set, chunk_rows)};
  DT_TRY(DT_NEW(order->chunks, (size_t)order->count));
  DT_TRY(DT_NEW(order->first_steps, (size_t)order->count + 1));
  int32_t *shuffled = NULL;
  DT_TRY(DT_NEW(shuffled, (size_t)order->count));
  shuffle(shuffled, order->count, &random);
  for (int64_t i = 0; i < order->count; i++) {
    int64_t row = shuffled[i] * chunk_rows, rows = min64(chunk_rows, set->rows - row);
    order->chunks[i] = (chunk){row, rows, random};
    order->first_steps[i + 1] = order->first_steps[i] + rows / bunch;
    /* Passing over the chunk's own draws now lets any chunk be filled without those before it. */
    for (int64_t draw = 1; draw < rows; draw++) (void)nrand48(random.words);
  }
  free(shuffled);
  return DT_OK;
}

void chunks_free(chunk_order *order) {
  free(order->chunks);
  free(order->first_steps);
  *order = (chunk_order){0};
}

/* ---- The source ---- */

typedef struct {
  const chunk_order *order;
  source_options options;
  reading list;
  row_descriptor *rows; /* a chunk's, in file order */
  int32_t *places;      /* where each of them goes */
  int32_t *shuffled;    /* which of them each place gets */
} chunk_reader;

static dt_status plan_chunk(chunk_reader *self, const chunk *visited) {
  reading_clear(&self->list);
  return reading_add(&self->list, visited->row, visited->rows);
}

/* Any rank may get any row, so each reads the whole chunk. */
static dt_status fill_chunk(void *context, slab_job *job) {
  chunk_reader *self = context;
  const source_options *options = &self->options;
  chunk visited = self->order->chunks[job->index];
  DT_TRY(plan_chunk(self, &visited));
  DT_TRY(reading_read(&self->list, reading_background_threads(options->device, options->threads),
                      (slab_memory){job->host.frames, job->host.targets, self->rows}));
  shuffle(self->places, visited.rows, &visited.random);
  for (int32_t row = 0; row < visited.rows; row++) self->shuffled[self->places[row]] = row;
  int64_t dealt = source_deal(options, self->rows, self->shuffled,
                              visited.rows - visited.rows % options->bunch, job->host.rows);
  job->upload = reading_bytes(self->order->set, self->list.frames, visited.rows);
  job->upload.rows = (size_t)dealt * sizeof(row_descriptor);
  return DT_OK;
}

static void close_reader(void *context) {
  chunk_reader *self = context;
  reading_free(&self->list);
  free(self->rows);
  free(self->places);
  free(self->shuffled);
  free(self);
}

static dt_status allocate_buffers(chunk_reader *self, slab_bytes *capacity) {
  int64_t frames = 0, rows = 0;
  for (int64_t i = 0; i < self->order->count; i++) {
    DT_TRY(plan_chunk(self, &self->order->chunks[i]));
    frames = max64(frames, self->list.frames);
    rows = max64(rows, self->list.rows);
  }
  if (frames > INT32_MAX)
    return DT_FAIL(DT_BAD_INPUT, "A chunk would have more than %d frames. Lower traincache.", INT32_MAX);
  *capacity = reading_bytes(self->order->set, frames, rows);
  DT_TRY(DT_NEW(self->rows, (size_t)rows));
  DT_TRY(DT_NEW(self->places, (size_t)rows));
  return DT_NEW(self->shuffled, (size_t)rows);
}

dt_status chunks_source_open(const chunk_order *order, const source_options *options, source **out) {
  source_spec spec = {.rows = order->first_steps[order->count] * options->bunch,
                      .cuts = order->first_steps,
                      .loader = {.slabs = order->count,
                                 .fixed = reading_types(order->set),
                                 .fill = fill_chunk,
                                 .close = close_reader}};
  DT_TRY(fingerprint_sample(order->set, &spec.fingerprint));
  chunk_reader *self = NULL;
  DT_TRY(DT_NEW(self, 1));
  *self = (chunk_reader){.order = order, .options = *options, .list = {.set = order->set}};
  dt_status status = allocate_buffers(self, &spec.loader.capacity);
  spec.loader.staging = spec.loader.capacity;
  spec.loader.context = self;
  if (status == DT_OK) return source_create(options, &spec, out);
  close_reader(self);
  return status;
}
