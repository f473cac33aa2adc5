#include "src/data/loader/iterator.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/data/loader/memory_budget.h"
#include "src/data/loader/reading.h"
#include "src/data/loader/resident.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Rows that are not resident come in slabs of about this size: the order is fixed, so more buys nothing. */
enum { SLAB_BYTES = 16 << 20 };

iterator iterator_share(const iterator_options *options, int64_t total_rows, int64_t slab_rows) {
  int64_t batch = options->batch_rows, batches = divide_up(total_rows, batch);
  iterator share = {.total_rows = total_rows,
                    .first_row = batch * share_start(batches, options->rank, options->ranks)};
  int64_t end = min64(batch * share_start(batches, options->rank + 1, options->ranks), total_rows);
  share.rows = max64(end - share.first_row, 0);
  share.targets = (target_share){total_rows, share.first_row, share.rows};
  if (options->most_rows > 0) slab_rows = min64(slab_rows, options->most_rows);
  share.slab_rows =
      batch * max64(slab_rows >= share.rows ? divide_up(share.rows, batch) : slab_rows / batch, 1);
  share.slabs = divide_up(share.rows, share.slab_rows);
  return share;
}

dt_status iterator_create(iterator share, const loader_spec *spec, iterator **out) {
  loader_spec loading = *spec;
  loading.epochs = INT_MAX;
  loading.slabs = share.slabs;
  loading.repeats = true;
  DT_TRY(loader_open(&loading, &share.loader));
  if (DT_NEW(*out, 1) != DT_OK) {
    loader_close(share.loader);
    return DT_FAILED;
  }
  **out = share;
  return DT_OK;
}

static int64_t rows_in_slab(const iterator *self, int64_t index) {
  return min64(self->slab_rows, self->rows - index * self->slab_rows);
}

dt_status iterator_fetch(iterator *self, int64_t index, iterator_slab *out) {
  out->first_row = self->first_row + index * self->slab_rows;
  out->rows = rows_in_slab(self, index);
  return loader_get(self->loader, 0, index, &out->data);
}

void iterator_close(iterator *self) {
  if (!self) return;
  loader_close(self->loader);
  free(self);
}

/* ---- Rows from files ---- */

typedef struct {
  iterator share;
  resident *data; /* or else, to read slab by slab: */
  rowset *set;
  reading list;
  int threads;
} file_iterator;

static dt_status fill_descriptors(void *context, slab_job *job) {
  const file_iterator *self = context;
  job->upload.rows = (size_t)rows_in_slab(&self->share, job->index) * sizeof(row_descriptor);
  memcpy(job->host.rows, self->data->memory.rows + job->index * self->share.slab_rows, job->upload.rows);
  return DT_OK;
}

static dt_status plan_slab(file_iterator *self, int64_t index) {
  reading_clear(&self->list);
  return reading_add(&self->list, self->share.first_row + index * self->share.slab_rows,
                     rows_in_slab(&self->share, index));
}

static dt_status fill_from_files(void *context, slab_job *job) {
  file_iterator *self = context;
  DT_TRY(plan_slab(self, job->index));
  job->upload = reading_bytes(self->set, self->list.frames, self->list.rows);
  return reading_read(&self->list, self->threads, job->host);
}

static void close_file_iterator(void *context) {
  file_iterator *self = context;
  resident_free(self->data);
  rowset_release(self->set);
  reading_free(&self->list);
  free(self);
}

static dt_status keep_resident(file_iterator *self, const rowset *rows, const iterator_options *options,
                               loader_spec *spec) {
  DT_TRY(resident_load(rows, self->share.first_row, self->share.rows, options->device, options->threads,
                       &self->data));
  spec->capacity.rows = (size_t)self->share.slab_rows * sizeof(row_descriptor);
  spec->fixed = resident_slab(self->data);
  spec->fill = fill_descriptors;
  return DT_OK;
}

static dt_status read_by_slab(file_iterator *self, rowset *rows, const iterator_options *options,
                              loader_spec *spec) {
  slab_bytes row = reading_bytes(rows, rowset_stride(rows), 1);
  int64_t bytes = options->cache > 0 ? min64(options->cache / 2, SLAB_BYTES) : SLAB_BYTES, frames = 0;
  self->share = iterator_share(options, rows->rows, bytes / (int64_t)(row.frames + row.targets + row.rows));
  self->list.set = self->set = rowset_retain(rows);
  self->threads = reading_threads(rows, options->device, options->threads);
  for (int64_t index = 0; index < self->share.slabs; index++) {
    DT_TRY(plan_slab(self, index));
    frames = max64(frames, self->list.frames);
  }
  spec->capacity = reading_bytes(rows, frames, min64(self->share.slab_rows, self->share.rows));
  spec->fixed = reading_types(rows);
  spec->fill = fill_from_files;
  return DT_OK;
}

dt_status iterator_open(rowset *rows, const iterator_options *options, iterator **out) {
  memory_budget available = {options->cache, options->cache};
  if (options->cache == 0) {
    /* Half, since training data may be about to take its part. */
    DT_TRY(memory_budget_measure(options->device, (int)max64(options->node_ranks, 1), &available));
    available = (memory_budget){available.host / 2, available.device / 2};
  }
  file_iterator *self = NULL;
  DT_TRY(DT_NEW(self, 1));
  self->share = iterator_share(options, rows->rows, rows->rows);
  loader_spec spec = {.device = options->device, .context = self, .close = close_file_iterator};
  dt_status status = resident_fits(rows, self->share.first_row, self->share.rows, available)
                         ? keep_resident(self, rows, options, &spec)
                         : read_by_slab(self, rows, options, &spec);
  spec.staging = spec.capacity;
  int64_t first = rowset_targets_before(rows, self->share.first_row);
  self->share.targets =
      (target_share){rowset_targets_before(rows, rows->rows), first,
                     rowset_targets_before(rows, self->share.first_row + self->share.rows) - first};
  if (status == DT_OK) return iterator_create(self->share, &spec, out);
  close_file_iterator(self);
  return status;
}
