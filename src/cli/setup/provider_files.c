/* The provider of data files. */
#include "base/memory.h"
#include "src/cli/setup/channels.h"
#include "src/cli/setup/data_checks.h"
#include "src/cli/setup/options.h"
#include "src/cli/setup/provider.h"
#include "src/data/loader/memory_budget.h"
#include "src/data/loader/resident.h"
#include "src/data/rows/fingerprint.h"
#include "src/data/rows/training_data.h"
#include "src/data/statistics/statistics.h"
#include "src/eval/evaluate.h"

#include <stdlib.h>

typedef struct {
  data_provider head;
  const config *settings;
  const hardware *hardware;
  training_data data;
  rowset *train, *valid; /* its rows as the net takes them */
  column_groups pooled;  /* the inputs' columns that are measured together */
} file_provider;

static comm *peers_of(const file_provider *self) {
  return self->hardware->size > 1 ? self->hardware->ranks : NULL;
}

static dt_status match(data_provider *head, model *m) {
  file_provider *self = (file_provider *)head;
  if (self->settings->loss == LOSS_COMPRESSED)
    return DT_FAIL(DT_BAD_INPUT,
                   "loss=compressed needs the phases of recordings, which %s lacks. Train from clean, or use "
                   "another loss.",
                   head->name);
  DT_TRY(training_data_match_outputs(&self->data, self->settings->labels, m->net.outputs,
                                     net_ends_in_sigmoid(&m->net)));
  if (self->settings->normalize == NORMALIZE_CHANNELS) self->pooled = channels_of(m);
  m->classes = self->data.train->data->target_type == DT_I32;
  DT_TRY(schema_copy(&self->data.train->data->names, &m->names));
  if (net_ends_in_sigmoid(&m->net) && !m->classes && self->settings->normalize != NORMALIZE_BOTH)
    DT_TRY(
        statistics_warn_beyond_sigmoid(self->data.train, "Scale them to 0 to 1, or drop the last sigmoid."));
  return data_check_reading(self->data.train, m, self->settings);
}

static dt_status measure(data_provider *head, double input_scale, norm *inputs, norm *targets) {
  file_provider *self = (file_provider *)head;
  comm *ranks = peers_of(self);
  int threads = self->hardware->threads;
  if (inputs)
    DT_TRY(
        statistics_compute(self->data.train, SIDE_INPUTS, self->pooled, input_scale, ranks, threads, inputs));
  return targets ? statistics_compute(self->data.train, SIDE_TARGETS, (column_groups){0}, 1, ranks, threads,
                                      targets)
                 : DT_OK;
}

static dt_status count_classes(data_provider *head, int classes, double *counts) {
  file_provider *self = (file_provider *)head;
  return statistics_count_classes(self->data.train, peers_of(self), classes, counts);
}

static dt_status prepare(data_provider *head, const model *m) {
  file_provider *self = (file_provider *)head;
  DT_TRY(data_check_precision(self->data.train, m, self->settings));
  DT_TRY(evaluate_prepare_data(m, self->data.train->data));
  if (!self->data.valid) return DT_OK;
  DT_TRY(evaluate_prepare_data(m, self->data.valid->data));
  return fingerprint_sample(self->data.valid, &head->validation_hash);
}

static dt_status open_source(data_provider *head, const source_options *options, bool is_new,
                             stream_order *order, source **out) {
  file_provider *self = (file_provider *)head;
  const rowset *rows = self->train;
  int64_t cache = self->settings->cache;
  bool outgrows = !is_new && cache > 0 && !stream_order_fits(rows, options, cache, *order);
  if (options->rank == 0 && self->data.valid)
    DT_TRY(resident_fingerprint(self->data.valid, options->threads, &head->all_validation_hash));
  if (options->rank == 0 && outgrows && order->slab_steps == 0)
    DT_TRY(resident_fingerprint(rows, options->threads, &head->resident_hash));
  if (is_new || outgrows) DT_TRY(stream_order_settle(rows, options, cache, peers_of(self), order));
  return file_source_open(self->train, options, *order, out);
}

static dt_status open_iterator(data_provider *head, const iterator_options *options, iterator **out) {
  return iterator_open(((file_provider *)head)->valid, options, out);
}

static void release_files(data_provider *head) {
  file_provider *self = (file_provider *)head;
  rowset_release(self->train);
  rowset_release(self->valid);
  self->train = self->valid = NULL;
  training_data_release(&self->data);
}

static void close_provider(data_provider *head) {
  release_files(head);
  free(head);
}

dt_status provider_open_files(const config *settings, const hardware *hw, row_rule rule, const model *parent,
                              data_provider **out) {
  file_provider *self = NULL;
  DT_TRY(DT_NEW(self, 1));
  *self = (file_provider){.head = {.name = settings->train ? settings->train : settings->train_x,
                                   .match = match,
                                   .measure = measure,
                                   .count_classes = count_classes,
                                   .prepare = prepare,
                                   .open_source = open_source,
                                   .open_iterator = open_iterator,
                                   .release = release_files,
                                   .close = close_provider},
                          .settings = settings,
                          .hardware = hw};
  *out = &self->head;

  training_data_spec spec = {.train = settings->train,
                             .valid = settings->valid,
                             .request = options_for_tables(settings, parent),
                             .train_x = settings->train_x,
                             .train_y = settings->train_y,
                             .valid_x = settings->valid_x,
                             .valid_y = settings->valid_y,
                             .glob_order = settings->glob_order,
                             .train_range = settings->train_range,
                             .valid_range = settings->valid_range,
                             .split = {.fraction = settings->valid_split,
                                       .seed = (uint64_t)settings->split_seed,
                                       .stratify = settings->stratify},
                             .rule = rule};
  spec.request.may_differ = true;
  spec.request.most_bytes /= hw->ranks ? comm_node_size(hw->ranks) : 1;
  memory_budget available;
  DT_TRY(memory_budget_measure(hw->device, hw->ranks ? comm_node_size(hw->ranks) : 1, &available));
  /* Of what is free, a part each for the training pictures, the validation ones, and the device's copies. */
  spec.request.cache = settings->cache > 0 ? settings->cache : available.host / 3;
  DT_TRY(training_data_open(&spec, &self->data));
  self->head.resizes = self->data.train->data->inputs->tables[0]->format == &picture_folder_format;
  self->head.frame = self->data.train->data->inputs->row;
  self->head.named_classes = self->data.train->data->names.classes.count;
  DT_TRY(rowset_cut(self->data.train, &self->train));
  if (self->data.valid) DT_TRY(rowset_cut(self->data.valid, &self->valid));
  self->head.valid_rows = self->valid ? self->valid->rows : 0;
  return DT_OK;
}
