#include "src/data/loader/source.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "src/data/loader/reading.h"

#include <stdlib.h>

typedef struct {
  source head;
  int bunch;
  int64_t slab_steps;
  const int64_t *cuts;
  int64_t slabs;
  loader *loader;
} loaded_source;

static int64_t share_size(const source_options *options, int64_t rows) {
  return share_start(rows, options->rank + 1, options->ranks) -
         share_start(rows, options->rank, options->ranks);
}

int64_t source_share_rows(const source_options *options, int64_t rows) {
  return rows / options->bunch * share_size(options, options->bunch) +
         share_size(options, rows % options->bunch);
}

typedef struct {
  const source_options *options;
  const row_descriptor *rows;
  const int32_t *order;
  int64_t count, job_rows; /* the latter in whole bunches */
  row_descriptor *to;
} dealing;

static dt_status deal_bunches(void *context, int64_t index, int worker) {
  (void)worker;
  const dealing *job = context;
  const source_options *options = job->options;
  int64_t start = index * job->job_rows, stop = min64(start + job->job_rows, job->count);
  row_descriptor *to = job->to + source_share_rows(options, start);
  for (int64_t first = start; first < stop; first += options->bunch) {
    int64_t bunch = min64(options->bunch, stop - first);
    int64_t end = first + share_start(bunch, options->rank + 1, options->ranks);
    for (int64_t i = first + share_start(bunch, options->rank, options->ranks); i < end; i++)
      *to++ = job->rows[job->order ? job->order[i] : i];
  }
  return DT_OK;
}

int64_t source_deal(const source_options *options, const row_descriptor *rows, const int32_t *order,
                    int64_t count, row_descriptor *to) {
  enum { JOB_ROWS = 1 << 17 };
  dealing job = {options, rows, order, count, divide_up(JOB_ROWS, options->bunch) * options->bunch, to};
  (void)parallel_run(reading_background_threads(options->device, options->threads),
                     divide_up(count, job.job_rows), deal_bunches, &job);
  return source_share_rows(options, count);
}

static int64_t first_step(const loaded_source *self, int64_t index) {
  return self->cuts ? self->cuts[index] : min64(index * self->slab_steps, self->head.steps);
}

static int64_t slab_of(const loaded_source *self, int64_t step) {
  int64_t low = 0, high = self->slabs - 1;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (step < first_step(self, middle + 1))
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

static dt_status fetch(source *head, int epoch, int64_t step, source_slab *out) {
  loaded_source *self = (loaded_source *)head;
  int64_t index = slab_of(self, step), end = first_step(self, index + 1);
  out->first_step = first_step(self, index);
  out->steps = end - out->first_step;
  out->last_bunch = (int)min64(self->bunch, head->rows - (end - 1) * self->bunch);
  return loader_get(self->loader, epoch, index, &out->data);
}

static void close_source(source *head) {
  loader_close(((loaded_source *)head)->loader);
  free(head);
}

dt_status source_create(const source_options *options, const source_spec *spec, source **out) {
  int64_t steps = divide_up(spec->rows, options->bunch);
  loader_spec loading = spec->loader;
  loading.device = options->device;
  loading.epochs = options->epochs;
  if (!spec->cuts) loading.slabs = divide_up(steps, spec->slab_steps);
  loader *slabs = NULL;
  DT_TRY(loader_open(&loading, &slabs));
  loaded_source *self = NULL;
  if (DT_NEW(self, 1) != DT_OK) {
    loader_close(slabs);
    return DT_FAILED;
  }
  *self = (loaded_source){.head = {.steps = steps,
                                   .rows = spec->rows,
                                   .fingerprint = spec->fingerprint,
                                   .stamp = spec->stamp,
                                   .fetch = fetch,
                                   .close = close_source},
                          .bunch = options->bunch,
                          .slab_steps = spec->slab_steps,
                          .cuts = spec->cuts,
                          .slabs = loading.slabs,
                          .loader = slabs};
  *out = &self->head;
  return DT_OK;
}
