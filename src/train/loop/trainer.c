/* Building a trainer: its plan, its data and its starting state. */
#include "src/train/loop/trainer.h"

#include "base/clock.h"
#include "base/integer.h"
#include "base/memory.h"
#include "src/data/rows/fingerprint.h"
#include "src/train/loop/exchanges.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- The plan ---- */

/* A GPU validates fastest in large batches, and a CPU in ones that stay in its cache. */
static int choose_eval_rows(const train_job *job) {
  enum { LEAST_ROWS = 16 };
  if (job->valid_rows == 0) return 0;
  size_t row_bytes = sizeof(float) * (size_t)net_row_units(&job->model->net);
  bool is_host = job->hardware->device->is_host;
  size_t most_bytes = is_host ? 64 << 20 : 1 << 30;
  int rows = is_host ? 512 : 4096;
  while (rows > LEAST_ROWS && (rows / 2 >= job->valid_rows || (size_t)rows * row_bytes > most_bytes))
    rows /= 2;
  return rows;
}

/* Block momentum 1 - 1 / ranks, as CNTK has it. One rank has nobody to average with. */
static dt_status prepare_blocks(trainer *t) {
  const train_options *options = &t->job.options;
  const hardware *hw = t->job.hardware;
  if (t->exchange != EXCHANGE_BLOCK) return DT_OK;
  if (options->bunch < hw->size)
    return DT_FAIL(DT_BAD_INPUT,
                   "exchange=block needs a row for each rank, but a bunch has %d for %d ranks. Raise "
                   "bunch, or use fewer ranks.",
                   options->bunch, hw->size);
  t->sync_every = options->sync_every;
  t->block_momentum = 1 - 1 / (float)hw->size;
  return DT_OK;
}

dt_status trainer_create(const train_job *job, trainer **out) {
  DT_TRY(DT_NEW(*out, 1));
  trainer *t = *out;
  const train_options *options = &job->options;
  const hardware *hw = job->hardware;
  t->job = *job;
  t->ops = hw->device->ops;
  t->eval_rows = choose_eval_rows(job);
  t->exchange = hw->size > 1 ? options->exchange : EXCHANGE_ALLREDUCE;
  DT_TRY(prepare_blocks(t));
  if (hw->size > 1) DT_TRY(t->ops->stream_create(hw->device, &t->follower));

  plan_spec spec = {
      .optimizer = {options->optimizer,
                    options->optimizer == OPTIMIZER_SGD && number_list_any(options->momentum),
                    (float)options->weight_decay, (float)options->clip, options->nesterov},
      .gather.augment = options->augment,
      .label_smoothing = (float)options->label_smoothing,
      .class_weights = options->class_weights,
      .precision = hw->precision,
      .general_path = hw->asked.general_path,
      .seed = options->seed,
      .bunch = (int)divide_up(options->bunch, t->sync_every > 0 ? hw->size : 1),
      .rows = (int)divide_up(options->bunch, hw->size),
      .eval_rows = t->eval_rows,
      .ranks = hw->exchange,
      .exchange = t->exchange,
      .wire = options->wire,
      .snapshots = hw->rank == 0,
  };
  for (int part = 0; part < PART_COUNT; part++) t->parts |= (unsigned)plan_has_part(&spec, part) << part;
  /* Making a plan may exchange values, which a rank that has failed would leave the others waiting for. */
  if (hw->size > 1) DT_TRY(exchanges_compare_keys(job));
  DT_TRY(model_plan_create(job->model, hw->device, spec, &t->plan));
  if (t->exchange == EXCHANGE_FACTORS) DT_TRY(exchanges_compare_kernels(hw, t->plan));
  t->launcher = launcher_create(hw, t->plan, t->sync_every > 0, hw->asked.rank_timeout);
  return DT_OK;
}

void trainer_destroy(trainer *t) {
  if (!t) return;
  progress_stop(&t->bar);
  saver_destroy(t->saver);
  plan_destroy(t->plan); /* it waits for the steps that still read the slabs */
  if (t->follower) t->ops->stream_destroy(t->job.hardware->device, t->follower);
  if (t->source) t->source->close(t->source);
  iterator_close(t->valid);
  free(t);
}

/* ---- The data ---- */

enum { VALIDATION_CACHE_PARTS = 16 }; /* training takes all of `cache`, and validation this part again */

source_options trainer_source_options(const trainer *t) {
  const train_options *options = &t->job.options;
  const hardware *hw = t->job.hardware;
  return (source_options){.device = hw->device,
                          .rank = hw->rank,
                          .ranks = hw->size,
                          .bunch = options->bunch,
                          .epochs = options->schedule.epochs,
                          .seed = options->seed,
                          .shuffle = options->shuffle,
                          .threads = hw->threads};
}

bool trainer_iterator_options(const trainer *t, iterator_options *options) {
  const hardware *hw = t->job.hardware;
  bool is_shared = t->job.options.shares_validation;
  *options = (iterator_options){.device = hw->device,
                                .batch_rows = t->eval_rows,
                                .rank = is_shared ? hw->rank : 0,
                                .ranks = is_shared ? hw->size : 1,
                                .node_ranks = comm_node_size(hw->ranks),
                                .cache = divide_up(t->job.options.cache, VALIDATION_CACHE_PARTS),
                                .threads = hw->threads};
  return t->job.valid_rows > 0 && (is_shared || hw->rank == 0);
}

static uint64_t hash_floats(uint64_t hash, const float *values, size_t count) {
  return count > 0 ? fingerprint_add(hash, values, count * sizeof *values) : hash;
}

/* Ranks that differed in any of this would drift apart in silence, or wait for each other for ever. */
static dt_status compare_ranks(const trainer *t) {
  const train_options *options = &t->job.options;
  const model *m = t->job.model;
  comm *ranks = t->job.hardware->ranks;
  char text[256];
  snprintf(text, sizeof text, "%" PRId64 " rows with checksum %016" PRIx64 "\n%" PRId64 " rows to validate",
           t->source->rows, t->source->fingerprint, t->job.valid_rows);
  DT_TRY(comm_compare(ranks, "training data", text));

  uint64_t hash = hash_floats(0, m->parameters, m->net.parameters);
  hash = hash_floats(hash, m->input_norm.mean, (size_t)m->input_norm.width);
  hash = hash_floats(hash, m->input_norm.scale, (size_t)m->input_norm.width);
  snprintf(text, sizeof text, "checksum %016" PRIx64, hash);
  DT_TRY(comm_compare(ranks, "starting weights or statistics", text));

  snprintf(text, sizeof text, "validate=%s\ncheckpoint_every=%" PRId64 "\nlog_every=%d",
           options->shares_validation ? "all" : "rank0", options->checkpoint_every.steps, options->log_every);
  return comm_compare(ranks, "settings", text);
}

/* A part that the checkpoint lacks stays zero: block momentum's, if one rank wrote it. */
static dt_status restore_state(trainer *t, const checkpoint *resumed) {
  t->position = resumed->position;
  t->launched = t->saved_step = resumed->position.step;
  for (int part = PART_WEIGHTS + 1; part < PART_COUNT; part++)
    if (t->parts >> part & 1 && resumed->arrays[part])
      DT_TRY(plan_import(t->plan, part, resumed->arrays[part]));
  return DT_OK;
}

dt_status trainer_attach(trainer *t, source *rows, iterator *valid) {
  const hardware *hw = t->job.hardware;
  run_folder *folder = t->job.folder;
  t->source = rows;
  t->valid = valid;
  if (hw->size > 1) DT_TRY(compare_ranks(t));
  if (folder && folder->resumes) DT_TRY(restore_state(t, &folder->resumed));
  if (folder && hw->rank == 0 && !trainer_finished(t))
    DT_TRY(saver_create(folder, t->job.model, t->plan, t->parts, &t->saver));

  t->bar = progress_start(hw->rank == 0 && !t->job.quiet, t->job.options.schedule.epochs, rows->steps,
                          rows->rows, t->launched);
  t->epoch_started = t->saved_at = clock_seconds();
  return DT_OK;
}

/* ---- Results ---- */

const source *trainer_source(const trainer *t) { return t->source; }

const run_position *trainer_position(const trainer *t) { return &t->position; }

train_times trainer_times(const trainer *t) { return t->times; }

dt_status trainer_wire_bytes(const trainer *t, size_t *bytes) {
  if (t->exchange != EXCHANGE_BLOCK) return plan_wire_bytes(t->plan, t->exchange, bytes);
  size_t arrays = (size_t)__builtin_popcount(t->parts & ~(1u << PART_BLOCK_DELTA));
  collective average = {COLLECTIVE_ALLREDUCE, NULL, arrays * t->job.model->net.parameters, DT_F32};
  *bytes = collective_bytes_sent(&average, t->job.hardware->size) / (size_t)t->sync_every;
  return DT_OK;
}

size_t trainer_optimizer_bytes(const trainer *t) { return plan_optimizer_bytes(t->plan); }

const char *trainer_kernels(const trainer *t) { return plan_describe(t->plan); }
