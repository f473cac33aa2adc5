#include "src/data/loader/resident.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/random.h"
#include "src/data/loader/reading.h"
#include "src/data/rows/fingerprint.h"
#include "src/data/rows/shuffle.h"

#include <stdlib.h>

bool resident_fits(const rowset *set, int64_t row, int64_t rows, memory_budget available) {
  if (rows == 0) return true;
  int64_t frames = reading_frames(set, row, rows) + rows / reading_piece_rows(set) * reading_margin(set);
  slab_bytes bytes = reading_bytes(set, frames, rows);
  /* Descriptors in file order and in two epochs' orders, and the permutation. */
  int64_t orders = 3 * (int64_t)bytes.rows + rows * (int64_t)sizeof(int32_t);
  return frames < INT32_MAX - set->rule.context - set->rule.frames && orders <= available.host &&
         (int64_t)(bytes.frames + bytes.targets) + orders <= available.device;
}

static dt_status allocate(resident *data, slab_bytes bytes) {
  backend_device *device = data->device;
  const char *purpose = "the data";
  DT_TRY(DT_NEW(data->memory.rows, (size_t)data->rows));
  if (bytes.frames > 0) DT_TRY(device->ops->alloc(device, bytes.frames, purpose, &data->memory.frames));
  if (bytes.targets > 0) DT_TRY(device->ops->alloc(device, bytes.targets, purpose, &data->memory.targets));
  return DT_OK;
}

dt_status resident_create(backend_device *device, slab_bytes bytes, int64_t rows, resident **out) {
  resident *data = NULL;
  DT_TRY(DT_NEW(data, 1));
  *data = (resident){.device = device, .rows = rows};
  dt_status status = allocate(data, bytes);
  if (status == DT_OK)
    *out = data;
  else
    resident_free(data);
  return status;
}

void resident_free(resident *data) {
  if (!data) return;
  if (data->memory.frames) data->device->ops->release(data->device, data->memory.frames);
  if (data->memory.targets) data->device->ops->release(data->device, data->memory.targets);
  free(data->memory.rows);
  free(data);
}

slab resident_slab(const resident *data) {
  return (slab){.frames = data->memory.frames,
                .targets = data->memory.targets,
                .frame_type = data->frame_type,
                .target_type = data->target_type};
}

/* ---- Loading ---- */

typedef struct {
  reading list;
  resident *data;
  uint64_t *hashes;   /* one for each piece */
  char *staging;      /* space for the largest piece for each worker; NULL where the device is_host */
  slab_bytes largest; /* each part a multiple of 16 */
} loading;

static dt_status read_piece(const loading *job, int64_t index, slab_memory to) {
  const piece *part = &job->list.pieces[index];
  DT_TRY(reading_read_piece(job->list.set, part, to));
  slab_bytes bytes = reading_bytes(job->list.set, part->frames, part->rows);
  job->hashes[index] =
      fingerprint_add(fingerprint_add(0, to.frames, bytes.frames), to.targets, bytes.targets);
  return DT_OK;
}

static uint64_t join_hashes(const loading *job) {
  return fingerprint_add(fingerprint_layout(job->list.set), job->hashes,
                         (size_t)job->list.count * sizeof *job->hashes);
}

static dt_status load_piece(void *context, int64_t index, int worker) {
  const loading *job = context;
  const rowset *set = job->list.set;
  const piece *part = &job->list.pieces[index];
  slab_memory place = reading_place(set, part, job->data->memory), host = place;
  if (job->staging) {
    host.frames = job->staging + (size_t)worker * (job->largest.frames + job->largest.targets);
    host.targets = (char *)host.frames + job->largest.frames;
  }
  DT_TRY(read_piece(job, index, host));
  slab_bytes bytes = reading_bytes(set, part->frames, part->rows);
  if (!job->staging) return DT_OK;
  backend_device *device = job->data->device;
  DT_TRY(device->ops->copy(device, place.frames, host.frames, bytes.frames, NULL));
  return bytes.targets > 0 ? device->ops->copy(device, place.targets, host.targets, bytes.targets, NULL)
                           : DT_OK;
}

static dt_status make_staging(loading *job, int threads) {
  int64_t frames = 0, rows = 0;
  for (int64_t i = 0; i < job->list.count; i++) {
    frames = max64(frames, job->list.pieces[i].frames);
    rows = max64(rows, job->list.pieces[i].rows);
  }
  job->largest = reading_bytes(job->list.set, divide_up(frames, 16) * 16, divide_up(rows, 16) * 16);
  return DT_NEW(job->staging, (size_t)max64(threads, 1) * (job->largest.frames + job->largest.targets));
}

dt_status resident_load(const rowset *set, int64_t row, int64_t rows, backend_device *device, int threads,
                        resident **out) {
  dt_status status = DT_OK;
  loading job = {.list = {.set = set}};
  DT_TRY_GOTO(reading_add(&job.list, row, rows));
  if (resident_create(device, reading_bytes(set, job.list.frames, rows), rows, &job.data) != DT_OK)
    DT_TRY_GOTO(DT_FAIL(DT_FAILED, "%s With a cache below that size, training streams it.", error_message()));
  DT_TRY_GOTO(DT_NEW(job.hashes, (size_t)job.list.count));
  if (!device->is_host) DT_TRY_GOTO(make_staging(&job, threads));
  DT_TRY_GOTO(parallel_run(threads, job.list.count, load_piece, &job));
  job.data->frame_type = set->data->frame_type;
  job.data->target_type = set->data->target_type;
  job.data->fingerprint = join_hashes(&job);
  *out = job.data;
done:
  if (status != DT_OK) resident_free(job.data);
  reading_free(&job.list);
  free(job.hashes);
  free(job.staging);
  return status;
}

static dt_status hash_piece(void *context, int64_t index, int worker) {
  const loading *job = context;
  char *frames = job->staging + (size_t)worker * (job->largest.frames + job->largest.targets);
  slab_memory to = {.frames = frames, .targets = frames + job->largest.frames};
  DT_TRY(DT_NEW(to.rows, (size_t)job->list.pieces[index].rows));
  dt_status status = read_piece(job, index, to);
  free(to.rows);
  return status;
}

dt_status resident_fingerprint(const rowset *set, int threads, uint64_t *hash) {
  dt_status status = DT_OK;
  loading job = {.list = {.set = set}};
  DT_TRY_GOTO(reading_add(&job.list, 0, set->rows));
  DT_TRY_GOTO(DT_NEW(job.hashes, (size_t)job.list.count));
  DT_TRY_GOTO(make_staging(&job, threads));
  DT_TRY_GOTO(parallel_run(threads, job.list.count, hash_piece, &job));
  *hash = join_hashes(&job);
done:
  reading_free(&job.list);
  free(job.hashes);
  free(job.staging);
  return status;
}

/* ---- The source ---- */

typedef struct {
  resident *data;
  source_options options;
  int32_t order[]; /* [rows] when shuffling */
} shuffler;

static dt_status fill_epoch(void *context, slab_job *job) {
  shuffler *self = context;
  const source_options *options = &self->options;
  shuffle_key key = {
      .seed = options->seed, .epoch = (uint32_t)job->epoch, .tag = RANDOM_TAG(RANDOM_ORDER, 0)};
  if (options->shuffle)
    shuffle_fill(self->order, self->data->rows, key,
                 reading_background_threads(options->device, options->threads));
  int64_t dealt = source_deal(options, self->data->memory.rows, options->shuffle ? self->order : NULL,
                              self->data->rows, job->host.rows);
  job->upload.rows = (size_t)dealt * sizeof(row_descriptor);
  return DT_OK;
}

static void close_shuffler(void *context) {
  resident_free(((shuffler *)context)->data);
  free(context);
}

dt_status resident_source_open(resident *data, const source_options *options, source **out) {
  shuffler *self =
      memory_zeroed(1, sizeof *self + (options->shuffle ? (size_t)data->rows : 0) * sizeof(int32_t));
  if (!self) {
    resident_free(data);
    return DT_FAILED;
  }
  self->data = data;
  self->options = *options;
  /* A rank with no rows at all still gets a slab that can be pointed at. */
  slab_bytes bytes = {.rows =
                          (size_t)max64(source_share_rows(options, data->rows), 1) * sizeof(row_descriptor)};
  source_spec spec = {.rows = data->rows,
                      .slab_steps = divide_up(data->rows, options->bunch),
                      .fingerprint = data->fingerprint,
                      .loader = {.repeats = !options->shuffle,
                                 .capacity = bytes,
                                 .staging = bytes,
                                 .fixed = resident_slab(data),
                                 .context = self,
                                 .fill = fill_epoch,
                                 .close = close_shuffler}};
  return source_create(options, &spec, out);
}
