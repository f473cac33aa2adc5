#include "src/data/mixtures/mixture.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/data/rows/shuffle.h"

#include <stdlib.h>
#include <string.h>

enum {
  /* 35 minutes of audio in about 600 conditions, and 270 MB. It shapes the order, so no device changes it. */
  SLAB_FRAMES = 1 << 17,
  STATISTICS_ROWS = 1 << 16,
};

/* Makes any stretch of an epoch's rows. */
typedef struct {
  const corpus *corpus;
  const corpus_part *part;
  mixture_options mixing;
  bool shuffle;
  int64_t first_row, end_row, slab_rows; /* the rows that it is opened for, and their cut into slabs */
  source_options share;                  /* a source's; else it has every row */

  int32_t *piece_order, *row_order;
  row_descriptor *rows;          /* [slab_rows], in the order of their frames */
  mixture *mixtures, *on_device; /* those that the rows fall in */
  phasor *staging;               /* device memory for what those play, unless the store is resident */
} mixer;

static bool has_sequences(const mixer *m) { return m->mixing.conditions.sequences; }

/* The rows of one pass over the speech. */
static int64_t pass_rows(const corpus_part *part, const mixture_options *mixing) {
  return mixing->conditions.sequences ? part->piece_count : part->frames;
}

static int64_t most_slab_rows(const mixer *m) {
  return has_sequences(m) ? SLAB_FRAMES / m->corpus->piece_frames : SLAB_FRAMES;
}

/* A piece at either end of a slab of frames is mixed whole, so that its rows are the same wherever the cut
 * falls. */
static size_t slab_frame_bytes(const mixer *m) {
  int64_t piece = m->corpus->piece_frames;
  int64_t frames =
      has_sequences(m) ? (source_share_rows(&m->share, m->slab_rows) + 1) * piece : m->slab_rows + 2 * piece;
  return (size_t)frames * (size_t)m->corpus->bins * sizeof(float);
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
  int64_t shortest = has_sequences(m) ? 1 : m->corpus->piece_frames; /* in rows */
  for (int64_t i = 0; i < m->part->piece_count; i++)
    shortest = min64(shortest, m->part->pieces[i].own.frames);
  size_t most = (size_t)(m->slab_rows / shortest + 2);
  DT_TRY(DT_NEW(m->piece_order, (size_t)m->part->piece_count));
  DT_TRY(DT_NEW(m->row_order, (size_t)m->slab_rows));
  DT_TRY(DT_NEW(m->rows, (size_t)m->slab_rows));
  DT_TRY(DT_NEW(m->mixtures, most));
  backend_device *device = m->corpus->device;
  size_t voices = MIX_MAX_VOICES + (has_sequences(m) ? MOST_PACE - 1 : 0);
  size_t staging_bytes = voices * slab_frame_bytes(m) / sizeof(float) * sizeof(phasor);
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

static mixer training_plan(const corpus *c, const mixture_options *mixing) {
  return (mixer){.corpus = c,
                 .part = &c->train,
                 .mixing = *mixing,
                 .shuffle = true,
                 .share = {.ranks = 1, .bunch = 1},
                 .end_row = pass_rows(&c->train, mixing) * mixing->mixtures};
}

static void fill_order(const mixer *m, draws_use use, int epoch, int64_t item, int32_t *order,
                       int64_t count) {
  shuffle_key key = {m->mixing.seed, (uint32_t)item, (uint32_t)epoch, RANDOM_TAG(RANDOM_MIXTURE, use)};
  if (m->shuffle)
    shuffle_fill(order, count, key, 1);
  else
    for (int32_t i = 0; i < count; i++) order[i] = i;
}

/* The mixture of the piece at `place` of a pass's order, which starts at `frame` of the slab. */
static void draw_mixture(const mixer *m, int epoch, int64_t pass, int64_t place, int32_t frame,
                         mixture *out) {
  int32_t piece = m->piece_order[place];
  draws random = draws_start(m->mixing.seed, DRAWS_MIXTURE, epoch, pass * m->part->piece_count + piece);
  conditions_draw(m->corpus, m->part, &m->part->pieces[piece], m->mixing.conditions, &random, out);
  out->first = frame;
}

/* Draws the mixtures that hold rows first .. end - 1 of the epoch, and describes those rows. Returns their
 * count. */
static int draw_frames(mixer *m, int epoch, int64_t first, int64_t end) {
  int count = 0;
  int32_t frame = 0;
  for (int64_t pass = first / m->part->frames, row = pass * m->part->frames; row < end; pass++) {
    fill_order(m, DRAWS_PIECE_ORDER, epoch, pass, m->piece_order, m->part->piece_count);
    for (int64_t i = 0; i < m->part->piece_count && row < end; i++) {
      int32_t frames = m->part->pieces[m->piece_order[i]].own.frames;
      if (row + frames > first) {
        draw_mixture(m, epoch, pass, i, frame, &m->mixtures[count++]);
        for (int32_t t = row < first ? (int32_t)(first - row) : 0; t < min64(frames, end - row); t++)
          m->rows[row + t - first] =
              (row_descriptor){frame + t - m->mixing.offset, frame, frame + frames - 1, frame + t};
        frame += frames;
      }
      row += frames;
    }
  }
  return count;
}

/* The same for sequences, but only those of this rank's share of each bunch. */
static int draw_sequences(mixer *m, int epoch, int64_t first, int64_t end) {
  const source_options *share = &m->share;
  int64_t pieces = m->part->piece_count, ordered_pass = -1;
  int count = 0;
  int32_t frame = 0;
  for (; first < end; first += share->bunch) {
    int64_t bunch = min64(share->bunch, end - first),
            own = first + share_start(bunch, share->rank, share->ranks);
    for (int64_t row = own; row < own + source_share_rows(share, bunch); row++, count++) {
      if (row / pieces != ordered_pass)
        fill_order(m, DRAWS_PIECE_ORDER, epoch, row / pieces, m->piece_order, pieces);
      ordered_pass = row / pieces;
      draw_mixture(m, epoch, ordered_pass, row % pieces, frame, &m->mixtures[count]);
      m->rows[count] = (row_descriptor){frame, frame, frame + m->mixtures[count].frames - 1, frame};
      frame += m->mixtures[count].frames;
    }
  }
  return count;
}

/* Mixes a slab's frames and targets on the device, and leaves `*rows` descriptors in m->rows. */
static dt_status mix_slab(mixer *m, const slab_job *job, int64_t *rows) {
  backend_device *device = m->corpus->device;
  int64_t first = m->first_row + job->index * m->slab_rows;
  int64_t end = min64(first + m->slab_rows, m->end_row);
  int count = (has_sequences(m) ? draw_sequences : draw_frames)(m, job->epoch, first, end);
  *rows = has_sequences(m) ? count : end - first;
  if (count == 0) return DT_OK;
  mix_job work = {.spectra = m->staging ? m->staging : m->corpus->spectra.resident,
                  .mixtures = m->on_device,
                  .count = count,
                  .bins = m->corpus->bins,
                  .target = m->mixing.target,
                  .features = job->device.frames,
                  .targets = job->device.targets};
  if (m->staging)
    DT_TRY(spectra_store_stage(&m->corpus->spectra, m->mixtures, work.count, m->staging, job->stream));
  DT_TRY(device->ops->copy(device, m->on_device, m->mixtures, (size_t)work.count * sizeof(mixture),
                           job->stream));
  return device->ops->mix(device, &work, job->stream);
}

static loader_spec loader_over(mixer *m, int64_t rows, dt_status (*fill)(void *, slab_job *)) {
  size_t row_bytes = (size_t)rows * sizeof(row_descriptor),
         planes = (size_t)mix_target_planes(m->mixing.target);
  return (loader_spec){.device = m->corpus->device,
                       .capacity = {slab_frame_bytes(m), planes * slab_frame_bytes(m), row_bytes},
                       .staging = {.rows = row_bytes},
                       .fixed = {.frame_type = DT_F32, .target_type = DT_F32},
                       .context = m,
                       .fill = fill,
                       .close = mixer_close};
}

static dt_status fill_in_order(void *context, slab_job *job) {
  mixer *m = context;
  int64_t rows;
  DT_TRY(mix_slab(m, job, &rows));
  job->upload.rows = (size_t)rows * sizeof(row_descriptor);
  if (rows > 0) memcpy(job->host.rows, m->rows, job->upload.rows);
  return DT_OK;
}

/* ---- Training ---- */

static dt_status fill_shuffled(void *context, slab_job *job) {
  mixer *m = context;
  int64_t rows;
  DT_TRY(mix_slab(m, job, &rows));
  fill_order(m, DRAWS_ROW_ORDER, job->epoch, job->index, m->row_order, rows);
  int64_t taken = source_deal(&m->share, m->rows, m->row_order, rows, job->host.rows);
  job->upload.rows = (size_t)taken * sizeof(row_descriptor);
  return DT_OK;
}

dt_status mixture_source_open(const corpus *c, const mixture_options *mixing, const source_options *options,
                              source **out) {
  mixer plan = training_plan(c, mixing), *m;
  /* Slabs of even size: a small last one would end each epoch on a few conditions. */
  int64_t steps = divide_up(plan.end_row, options->bunch);
  int64_t slab_steps = divide_up(steps, divide_up(plan.end_row, most_slab_rows(&plan)));
  plan.slab_rows = min64(slab_steps * options->bunch, plan.end_row);
  plan.shuffle = options->shuffle;
  plan.share = *options;
  DT_TRY(mixer_open(plan, &m));
  source_spec spec = {.rows = plan.end_row,
                      .slab_steps = slab_steps,
                      .fingerprint = c->fingerprint,
                      .loader = loader_over(m, source_share_rows(options, plan.slab_rows) + 1,
                                            has_sequences(m) ? fill_in_order : fill_shuffled)};
  return source_create(options, &spec, out);
}

/* ---- Validation ---- */

static dt_status fill_validation(void *context, slab_job *job) {
  job->epoch = 0;
  return fill_in_order(context, job);
}

int64_t mixture_valid_rows(const corpus *c, const mixture_options *mixing) {
  return pass_rows(&c->valid, mixing) * (c->pair_offset ? 1 : mixing->mixtures);
}

static int64_t frames_before_sequence(const corpus_part *part, int64_t row) {
  int64_t frames = row / part->piece_count * part->frames;
  for (int64_t i = 0; i < row % part->piece_count; i++) frames += part->pieces[i].own.frames;
  return frames;
}

dt_status mixture_iterator_open(const corpus *c, const mixture_options *mixing,
                                const iterator_options *options, iterator **out) {
  mixer plan = training_plan(c, mixing), *m;
  int64_t rows = mixture_valid_rows(c, mixing);
  iterator share = iterator_share(options, rows, min64(rows, most_slab_rows(&plan)));
  if (has_sequences(&plan)) {
    int64_t first = frames_before_sequence(&c->valid, share.first_row);
    share.targets = (target_share){frames_before_sequence(&c->valid, rows), first,
                                   frames_before_sequence(&c->valid, share.first_row + share.rows) - first};
  }
  plan.part = &c->valid;
  plan.mixing.seed = mixing->split_seed;
  plan.mixing.conditions.augment = plan.shuffle = false;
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
  mixer plan = training_plan(c, mixing), *m;
  plan.mixing.conditions.sequences = false;
  if (!targets) plan.mixing.target = MIX_MASK; /* of one plane, as any that is normalised */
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
