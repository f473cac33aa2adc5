#include "src/data/mixtures/mixture.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/data/mixtures/conditions.h"
#include "src/data/rows/shuffle.h"

#include <stdlib.h>
#include <string.h>

enum {
  /* 35 minutes of audio in about 600 conditions, and 270 MB. It shapes the order, so no device changes it. */
  SLAB_ROWS = 1 << 17,
  STATISTICS_ROWS = 1 << 16,
};

/* Makes any stretch of an epoch's run of frames. */
typedef struct {
  const corpus *corpus;
  const corpus_part *part;
  uint64_t seed;
  number_span snr;
  bool augment, mask, shuffle;
  int offset;
  int64_t first_row, end_row, slab_rows; /* the rows that it is opened for, and their cut into slabs */
  source_options share;                  /* a source's */

  int32_t *piece_order, *row_order;
  row_descriptor *rows;          /* [slab_rows], in the order of their frames */
  mixture *mixtures, *on_device; /* those that the rows fall in */
  phasor *staging;               /* device memory for what those play, unless the store is resident */
} mixer;

/* A piece at either end of a slab is mixed whole, so that its rows are the same wherever the cut falls. */
static size_t slab_frame_bytes(const mixer *m) {
  return (size_t)(m->slab_rows + 2 * (int64_t)PIECE_FRAMES) * (size_t)m->corpus->bins * sizeof(float);
}

static void mixer_close(void *context) {
  mixer *m = context;
  if (m->on_device) m->corpus->device->ops->release(m->corpus->device, m->on_device);
  if (m->staging) m->corpus->device->ops->release(m->corpus->device, m->staging);
  free(m->piece_order);
  free(m->row_order);
  free(m->rows);
  free(m->mixtures);
  free(m);
}

static dt_status mixer_allocate(mixer *m) {
  int64_t shortest = PIECE_FRAMES;
  for (int64_t i = 0; i < m->part->speech.count; i++)
    shortest = min64(shortest, m->part->speech.items[i].frames);
  size_t most = (size_t)(m->slab_rows / shortest + 2);
  DT_TRY(DT_NEW(m->piece_order, (size_t)m->part->speech.count));
  DT_TRY(DT_NEW(m->row_order, (size_t)m->slab_rows));
  DT_TRY(DT_NEW(m->rows, (size_t)m->slab_rows));
  DT_TRY(DT_NEW(m->mixtures, most));
  backend_device *device = m->corpus->device;
  size_t staging_bytes = MIX_MAX_VOICES * slab_frame_bytes(m) / sizeof(float) * sizeof(phasor);
  if (!m->corpus->spectra.resident)
    DT_TRY(device->ops->alloc(device, staging_bytes, "streamed spectra", (void **)&m->staging));
  return device->ops->alloc(device, most * sizeof(mixture), "the mixtures' conditions",
                            (void **)&m->on_device);
}

static dt_status mixer_open(mixer plan, mixer **out) {
  DT_TRY(DT_NEW(*out, 1));
  **out = plan;
  dt_status status = mixer_allocate(*out);
  if (status != DT_OK) mixer_close(*out);
  return status;
}

static mixer training_plan(const corpus *c, const mixture_options *mixing, int offset) {
  return (mixer){.corpus = c,
                 .part = &c->train,
                 .seed = mixing->seed,
                 .snr = mixing->snr,
                 .augment = mixing->augment,
                 .mask = mixing->mask,
                 .shuffle = true,
                 .offset = offset,
                 .end_row = c->train.frames * mixing->mixtures};
}

static void fill_order(const mixer *m, draws_use use, int epoch, int64_t item, int32_t *order,
                       int64_t count) {
  shuffle_key key = {m->seed, (uint32_t)item, (uint32_t)epoch, RANDOM_TAG(RANDOM_MIXTURE, use)};
  if (m->shuffle)
    shuffle_fill(order, count, key, 1);
  else
    for (int32_t i = 0; i < count; i++) order[i] = i;
}

/* Draws the mixtures that hold rows first .. end - 1 of the epoch, and describes those rows. Returns their
 * count. */
static int draw_mixtures(mixer *m, int epoch, int64_t first, int64_t end) {
  const clip_list *pieces = &m->part->speech;
  int count = 0;
  int32_t frame = 0;
  for (int64_t pass = first / m->part->frames, row = pass * m->part->frames; row < end; pass++) {
    fill_order(m, DRAWS_PIECE_ORDER, epoch, pass, m->piece_order, pieces->count);
    for (int64_t i = 0; i < pieces->count && row < end; i++) {
      const clip *piece = &pieces->items[m->piece_order[i]];
      if (row + piece->frames > first) {
        draws random = draws_start(m->seed, DRAWS_MIXTURE, epoch, pass * pieces->count + m->piece_order[i]);
        conditions_draw(m->corpus, m->part, piece, m->snr, m->augment, &random, &m->mixtures[count]);
        m->mixtures[count++].first = frame;
        for (int32_t t = row < first ? (int32_t)(first - row) : 0; t < min64(piece->frames, end - row); t++)
          m->rows[row + t - first] =
              (row_descriptor){frame + t - m->offset, frame, frame + piece->frames - 1, frame + t};
        frame += piece->frames;
      }
      row += piece->frames;
    }
  }
  return count;
}

/* Mixes a slab's frames and targets on the device, and leaves `*rows` descriptors in m->rows. */
static dt_status mix_slab(mixer *m, const slab_job *job, int64_t *rows) {
  backend_device *device = m->corpus->device;
  int64_t first = m->first_row + job->index * m->slab_rows;
  *rows = min64(m->slab_rows, m->end_row - first);
  mix_job work = {.spectra = m->staging ? m->staging : m->corpus->spectra.resident,
                  .mixtures = m->on_device,
                  .count = draw_mixtures(m, job->epoch, first, first + *rows),
                  .bins = m->corpus->bins,
                  .mask = m->mask,
                  .features = job->device.frames,
                  .targets = job->device.targets};
  if (m->staging)
    DT_TRY(spectra_store_stage(&m->corpus->spectra, m->mixtures, work.count, m->staging, job->stream));
  DT_TRY(device->ops->copy(device, m->on_device, m->mixtures, (size_t)work.count * sizeof(mixture),
                           job->stream));
  return device->ops->mix(device, &work, job->stream);
}

static loader_spec loader_over(mixer *m, int64_t rows, dt_status (*fill)(void *, slab_job *)) {
  size_t row_bytes = (size_t)rows * sizeof(row_descriptor);
  return (loader_spec){.device = m->corpus->device,
                       .capacity = {slab_frame_bytes(m), slab_frame_bytes(m), row_bytes},
                       .staging = {.rows = row_bytes},
                       .fixed = {.frame_type = DT_F32, .target_type = DT_F32},
                       .context = m,
                       .fill = fill,
                       .close = mixer_close};
}

/* ---- Training ---- */

static dt_status fill_training(void *context, slab_job *job) {
  mixer *m = context;
  int64_t rows;
  DT_TRY(mix_slab(m, job, &rows));
  fill_order(m, DRAWS_ROW_ORDER, job->epoch, job->index, m->row_order, rows);
  int64_t taken = source_deal(&m->share, m->rows, m->row_order, rows, job->host.rows);
  job->upload.rows = (size_t)taken * sizeof(row_descriptor);
  return DT_OK;
}

dt_status mixture_source_open(const corpus *c, const mixture_options *mixing, int offset,
                              const source_options *options, source **out) {
  mixer plan = training_plan(c, mixing, offset), *m;
  /* Slabs of even size: a small last one would end each epoch on a few conditions. */
  int64_t steps = divide_up(plan.end_row, options->bunch);
  int64_t slab_steps = divide_up(steps, divide_up(plan.end_row, SLAB_ROWS));
  plan.slab_rows = min64(slab_steps * options->bunch, plan.end_row);
  plan.shuffle = options->shuffle;
  plan.share = *options;
  DT_TRY(mixer_open(plan, &m));
  source_spec spec = {.rows = plan.end_row,
                      .slab_steps = slab_steps,
                      .fingerprint = c->fingerprint,
                      .loader = loader_over(m, source_share_rows(options, plan.slab_rows), fill_training)};
  return source_create(options, &spec, out);
}

/* ---- Validation ---- */

static dt_status fill_validation(void *context, slab_job *job) {
  mixer *m = context;
  slab_job fixed = *job;
  fixed.epoch = 0;
  int64_t rows;
  DT_TRY(mix_slab(m, &fixed, &rows));
  job->upload.rows = (size_t)rows * sizeof(row_descriptor);
  memcpy(job->host.rows, m->rows, job->upload.rows);
  return DT_OK;
}

int64_t mixture_valid_rows(const corpus *c, const mixture_options *mixing) {
  return c->valid.frames * (c->pair_offset ? 1 : mixing->mixtures);
}

dt_status mixture_iterator_open(const corpus *c, const mixture_options *mixing, int offset,
                                const iterator_options *options, iterator **out) {
  int64_t rows = mixture_valid_rows(c, mixing);
  iterator share = iterator_share(options, rows, min64(rows, SLAB_ROWS));
  mixer plan = training_plan(c, mixing, offset), *m;
  plan.part = &c->valid;
  plan.seed = mixing->split_seed;
  plan.augment = plan.shuffle = false;
  plan.first_row = share.first_row;
  plan.end_row = share.first_row + share.rows;
  plan.slab_rows = share.slab_rows;
  DT_TRY(mixer_open(plan, &m));
  loader_spec spec = loader_over(m, share.slab_rows, fill_validation);
  return iterator_create(share, &spec, out);
}

/* ---- Statistics ---- */

static dt_status measure_columns(const corpus *c, const void *on_device, int64_t rows, norm *out) {
  size_t cells = (size_t)rows * (size_t)c->bins;
  norm_sums sums = {0};
  float *values;
  dt_status status;
  DT_TRY(DT_NEW(values, cells));
  DT_TRY_GOTO(c->device->ops->copy(c->device, values, on_device, cells * sizeof *values, NULL));
  DT_TRY_GOTO(norm_sums_create(c->bins, &sums));
  norm_sums_add(&sums, values, rows);
  status = norm_from_sums(&sums, out);
done:
  norm_sums_free(&sums);
  free(values);
  return status;
}

dt_status mixture_statistics(const corpus *c, const mixture_options *mixing, norm *inputs, norm *targets) {
  const backend *ops = c->device->ops;
  mixer plan = training_plan(c, mixing, 0), *m;
  /* However little speech there is, the sample has enough conditions: it runs on into further passes. */
  plan.end_row = plan.slab_rows = min64(STATISTICS_ROWS, 64 * c->train.frames);
  DT_TRY(mixer_open(plan, &m));
  slab_job job = {0};
  int64_t rows;
  dt_status status;
  DT_TRY_GOTO(ops->alloc(c->device, 2 * slab_frame_bytes(m), "a sample of mixtures", &job.device.frames));
  job.device.targets = (char *)job.device.frames + slab_frame_bytes(m);
  DT_TRY_GOTO(mix_slab(m, &job, &rows));
  if (inputs) DT_TRY_GOTO(measure_columns(c, job.device.frames, rows, inputs));
  if (targets) DT_TRY_GOTO(measure_columns(c, job.device.targets, rows, targets));
done:
  if (job.device.frames) ops->release(c->device, job.device.frames);
  mixer_close(m);
  return status;
}
