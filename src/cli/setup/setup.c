#include "src/cli/setup/setup.h"

#include "base/log.h"
#include "src/cli/setup/channels.h"
#include "src/cli/setup/class_weights.h"
#include "src/cli/setup/options.h"
#include "src/config/keys.h"
#include "src/net/kind.h"
#include "src/train/loop/speech_scores.h"
#include "src/weights/detect.h"
#include "src/weights/weights.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SETTLE_UNLESS_GIVEN(settings, field, value)                                                          \
  (CONFIG_GIVEN(settings, field) ? (void)0 : CONFIG_RESOLVE(settings, field, value))

/* ---- Keys ---- */

/* The model whose description and statistics carry over, or NULL. A resumed run's own stands in for `init`,
 * whose file may be gone by then. */
static const model *parent_of(const setup *self) {
  if (self->resumed) return self->settings->init ? self->resumed : NULL;
  return self->base.parameters ? &self->base : NULL;
}

static dt_status read_base(setup *self) {
  const config *settings = self->settings;
  if (settings->init_layers > 0 && !settings->init)
    return DT_FAIL(DT_BAD_INPUT, "init_layers=%d needs init=, the file that the layers come from.",
                   settings->init_layers);
  if (!settings->init || self->resumed) return DT_OK;
  bool is_described = false;
  const file_format *format;
  DT_TRY(format_detect_weights(settings->init, &format));
  DT_TRY(detect_model(settings->init, format, &is_described));
  if (is_described || format->holds != HOLDS_TENSORS) self->settings->unmet |= NEEDS_STATE_DICT;
  return is_described ? model_read(settings->init, &self->base) : DT_OK;
}

static dt_status record_net(setup *self) {
  char text[NET_TEXT_BYTES];
  net_format(&self->model.net, text);
  return config_set(self->settings, "net", text);
}

static dt_status settle_net(setup *self) {
  const model *parent = parent_of(self);
  if (self->settings->net)
    DT_TRY(net_parse(self->settings->net, &self->model.net));
  else if (parent)
    self->model.net = parent->net;
  else
    return DT_FAIL(DT_BAD_INPUT, "no net is given. Set one, such as net=\"dense:100 relu dense:10\".");
  return record_net(self);
}

static void inherit_keys(config *settings, const model *parent) {
  SETTLE_UNLESS_GIVEN(settings, context, parent->rule.context);
  if (parent->rule.frames) SETTLE_UNLESS_GIVEN(settings, frames, parent->rule.frames);
  SETTLE_UNLESS_GIVEN(settings, noise_aware, parent->rule.noise_estimate);
  if (parent->loss == LOSS_COMPRESSED && settings->clean)
    SETTLE_UNLESS_GIVEN(settings, loss, LOSS_COMPRESSED);
  if (parent->audio.rate) SETTLE_UNLESS_GIVEN(settings, rate, parent->audio.rate);
  if (parent->audio.target != AUDIO_TARGET_UNKNOWN)
    SETTLE_UNLESS_GIVEN(settings, target,
                        parent->audio.target == AUDIO_TARGET_MASK ? TARGET_MASK : TARGET_SPECTRUM);
  if (parent->input_norm.width > 0)
    SETTLE_UNLESS_GIVEN(settings, normalize,
                        parent->target_norm.width > 0 ? NORMALIZE_BOTH : NORMALIZE_INPUTS);
}

/* A model converted from BPtrain keeps its own window, which may be even or off centre. */
static dt_status settle_rule(setup *self) {
  const config *settings = self->settings;
  const model *parent = parent_of(self);
  row_rule rule = {.context = settings->context, .offset = settings->context / 2};
  if (parent && parent->rule.context == rule.context)
    rule = parent->rule;
  else if (rule.context % 2 == 0)
    return DT_FAIL(DT_BAD_INPUT, "context=%d has no middle frame. Give an odd number, such as %d.",
                   rule.context, rule.context + 1);
  rule.noise_estimate = settings->noise_aware;
  rule.frames = settings->frames;
  if (rule.frames && settings->stratify)
    return DT_FAIL(DT_BAD_INPUT,
                   "stratify=true picks single frames, but frames=%d makes sequences. Leave stratify out.",
                   rule.frames);
  self->model.rule = rule;
  return DT_OK;
}

static dt_status settle_keys(setup *self) {
  config *settings = self->settings;
  DT_TRY(read_base(self));
  DT_TRY(settle_net(self));
  if (settings->norm_file && CONFIG_GIVEN(settings, normalize) && settings->normalize == NORMALIZE_NONE)
    log_warning("normalize=none has no effect beside norm_file. Unset that with norm_file= and no value.");
  if (channels_have_statistics(settings) && CONFIG_GIVEN(settings, normalize) &&
      settings->normalize == NORMALIZE_NONE)
    log_warning("normalize=none has no effect beside input_mean. Unset that and input_std with no value.");
  self->asks_target_norm = settings->normalize == NORMALIZE_BOTH;
  if (settings->init)
    SETTLE_UNLESS_GIVEN(settings, statistics,
                        CONFIG_GIVEN(settings, normalize) ? STATISTICS_DATA : STATISTICS_INIT);
  if (parent_of(self)) inherit_keys(settings, parent_of(self));
  if (settings->norm_file && settings->normalize == NORMALIZE_NONE)
    CONFIG_RESOLVE(settings, normalize, NORMALIZE_INPUTS);
  if (channels_have_statistics(settings) && settings->normalize != NORMALIZE_BOTH)
    CONFIG_RESOLVE(settings, normalize, NORMALIZE_CHANNELS);
  return settle_rule(self);
}

/* ---- Fitting the net to the data ---- */

static dt_status open_provider(setup *self) {
  config *settings = self->settings;
  if (settings->command == COMMAND_BENCH && CONFIG_GIVEN(settings, input_shape)) {
    SETTLE_UNLESS_GIVEN(settings, layout, LAYOUT_CHW);
    return provider_open_random(settings, self->model.rule, &self->provider);
  }
  if (settings->clean || settings->noise || settings->noisy)
    return provider_open_audio(settings, self->hardware, self->model.rule, &self->provider);
  if (settings->command == COMMAND_BENCH && !settings->train_x && !settings->train)
    return DT_FAIL(DT_BAD_INPUT,
                   "there are no rows to time. Give train_x and train_y, or input_shape (such as 784 "
                   "or 1x28x28) for random ones.");
  return provider_open_files(settings, self->hardware, self->model.rule, parent_of(self), &self->provider);
}

/* Weights were trained under the parent's statistics, so those stay unless a key asks for the data's. */
static bool keeps_statistics(const setup *self) {
  return self->resumed || self->settings->statistics == STATISTICS_INIT;
}

/* The parent's form binds the data, unless only its first layers are taken, for data of another size. */
static dt_status fit_input(setup *self) {
  const model *parent = parent_of(self);
  const data_provider *data = self->provider;
  model *m = &self->model;
  if (!parent || (self->settings->init_layers > 0 && parent->frame.width != data->frame.width))
    return model_set_input(m, &data->frame, options_for_input(self->settings), data->name);
  m->frame = parent->frame;
  m->layout = parent->layout;
  m->input_scale = parent->input_scale;
  m->any_kind = parent->any_kind;
  if (self->settings->normalize != NORMALIZE_NONE && keeps_statistics(self))
    DT_TRY(norm_copy(&parent->input_norm, m->frame.width, &m->input_norm));
  return model_accept_input(m, &data->frame, options_for_input(self->settings), data->name);
}

/* One output may stand for two classes, and then stays. */
static dt_status fit_new_head(setup *self) {
  net *n = &self->model.net;
  layer *head = &n->layers[n->count - 1];
  while (!head->kind->declare_parameters) head--;
  if (head->kind != &dense_kind)
    return DT_FAIL(DT_BAD_INPUT,
                   "new_head=true needs a net whose last weighted layer is dense, but that is a %s. Leave "
                   "it out, or use init_layers.",
                   head->kind->name);
  int classes = self->provider->named_classes;
  if (classes > 2 || (classes == 2 && head->width > 1)) head->width = classes;
  if (!self->resumed) log_info("the new head, dense:%d, starts at random", head->width);
  return record_net(self);
}

static void describe_audio(setup *self) {
  const config *settings = self->settings;
  model_audio *audio = &self->model.audio;
  if (parent_of(self)) audio->variance_gain = parent_of(self)->audio.variance_gain;
  options_describe_audio(settings, audio);
}

/* A parent's target statistics simply lapse where the new targets are classes or probabilities. */
static dt_status check_normalised_targets(setup *self) {
  const model *m = &self->model;
  bool cannot = m->classes || m->loss == LOSS_BCE || m->loss == LOSS_XENT || m->loss == LOSS_COMPRESSED;
  if (cannot && !self->asks_target_norm && self->base.target_norm.width > 0)
    CONFIG_RESOLVE(self->settings, normalize, NORMALIZE_INPUTS);
  else if (cannot)
    return DT_FAIL(DT_BAD_INPUT, "normalize=both cannot normalise %s. Use normalize=inputs.",
                   m->classes                   ? "class labels"
                   : m->loss == LOSS_COMPRESSED ? "the spectra that compressed takes"
                                                : "the probabilities that bce and xent take");
  else if (net_ends_in_sigmoid(&m->net))
    log_warning("normalize=both takes the targets outside 0 to 1, where the last sigmoid cannot follow.");
  return DT_OK;
}

static dt_status fit_model(setup *self) {
  config *settings = self->settings;
  model *m = &self->model;
  DT_TRY(fit_input(self));
  if (settings->new_head) DT_TRY(fit_new_head(self));
  DT_TRY(model_build(m));
  describe_audio(self);
  DT_TRY(self->provider->match(self->provider, m));
  DT_TRY(net_freeze(&m->net, settings->freeze));
  if (m->net.table->frozen && !settings->init)
    log_warning("freeze=%d holds random weights still, since there is no init.", settings->freeze);
  DT_TRY(model_choose_loss(m, options_loss(settings)));
  const model *base = &self->base;
  if (base->parameters && !options_loss(settings) && !base->any_targets && base->classes == m->classes &&
      base->loss != m->loss)
    log_warning("%s was trained with the loss %s, and this run takes %s. Set loss to choose.", settings->init,
                model_loss_name(base->loss), model_loss_name(m->loss));
  if (settings->normalize == NORMALIZE_BOTH) DT_TRY(check_normalised_targets(self));
  DT_TRY(class_weights_check_loss(settings, m));
  DT_TRY(channels_augmentation(settings, m, &self->augment));

  CONFIG_RESOLVE(settings, loss, m->loss);
  CONFIG_RESOLVE(settings, labels, m->classes ? LABELS_CLASSES : LABELS_VALUES);
  CONFIG_RESOLVE(settings, input_scale, m->input_scale);
  if (m->frame.rank == 3)
    CONFIG_RESOLVE(settings, layout, m->layout);
  else
    settings->unmet |= NEEDS_CHANNELS;
  if (!schema_has_columns(&m->names)) settings->unmet |= NEEDS_TABLE;
  config_warn_of_idle_keys(settings);
  return DT_OK;
}

/* Paths may differ, as a node's own scratch folder does; what they hold is compared once it is read. */
static dt_status compare_ranks(const config *settings, const hardware *hw) {
  char *text = NULL;
  config first = {0};
  config_change change;
  dt_status status = DT_OK;
  if (hw->rank == 0) DT_TRY_GOTO(config_recipe(settings, &text));
  DT_TRY_GOTO(comm_broadcast_text(hw->ranks, &text));
  DT_TRY_GOTO(config_read_text(&first, text, "rank 0's settings"));
  if (config_differs(&first, settings, KEY_FILES, &change))
    status = DT_FAIL(DT_BAD_INPUT,
                     "the ranks differ in their settings: this one has %s=%s where rank 0 has %s. "
                     "Give every node the same.",
                     change.key, change.after, change.before);
  status = comm_agree(hw->ranks, status);
done:
  config_free(&first);
  free(text);
  return status;
}

/* An idle key has had its warning. */
static dt_status check_keys_for_classes(const setup *self) {
  const config *settings = self->settings;
  if (self->model.classes) return DT_OK;
  const char *key = settings->monitor == MONITOR_ERROR ? "monitor" : settings->stratify ? "stratify" : NULL;
  if (!key || key_idle_reason(settings, key_find(settings->command, key))) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s=%s needs class labels, but the targets are taken for values. Leave %s out, or if they are "
      "class numbers set labels=classes.",
      key, settings->monitor == MONITOR_ERROR ? "error" : "true", key);
}

static dt_status check_monitor(const setup *self) {
  monitor_choice monitor = self->settings->monitor;
  const recordings *pairs = self->provider->valid_pairs;
  if ((monitor != MONITOR_STOI && monitor != MONITOR_SI_SDR) || self->settings->command == COMMAND_BENCH)
    return DT_OK;
  if (pairs) return monitor == MONITOR_STOI ? speech_scores_check_stoi(pairs) : DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "monitor=%s scores recordings. Train from clean, and give valid_clean and valid_noisy.",
                 monitor == MONITOR_STOI ? "stoi" : "si_sdr");
}

dt_status setup_open(config *settings, const hardware *hw, const model *resumed, setup *self) {
  *self = (setup){.settings = settings, .hardware = hw, .resumed = resumed};
  DT_TRY(settle_keys(self));
  DT_TRY(open_provider(self));
  if (self->settings->command == COMMAND_TRAIN && !self->provider->resizes)
    self->settings->unmet |= NEEDS_PICTURES;
  DT_TRY(fit_model(self));
  DT_TRY(check_keys_for_classes(self));
  DT_TRY(check_monitor(self));
  if (settings->command == COMMAND_TRAIN && settings->schedule == SCHEDULE_NEWBOB &&
      self->provider->valid_rows == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "schedule=newbob follows the validation loss, and there is no validation data. "
                   "Give valid_x and valid_y, or valid_split=0.1.");
  return hw->size > 1 ? compare_ranks(settings, hw) : DT_OK;
}

/* ---- Statistics and weights ---- */

static dt_status fill_statistics(setup *self) {
  const config *settings = self->settings;
  const model *from = self->resumed ? self->resumed : &self->base;
  model *m = &self->model;
  if (settings->normalize == NORMALIZE_NONE) return DT_OK;
  bool needs_targets = settings->normalize == NORMALIZE_BOTH;

  if (channels_have_statistics(settings) && !self->resumed)
    DT_TRY(channels_take_statistics(settings, m));
  else if (settings->norm_file && !self->resumed)
    DT_TRY(model_read_norm(m, settings->norm_file));
  else if (self->resumed && m->input_norm.width == 0)
    DT_TRY(norm_copy(&from->input_norm, m->frame.width, &m->input_norm));
  if (needs_targets && keeps_statistics(self) && from->target_norm.width == m->net.outputs &&
      (self->resumed || (settings->init_layers == 0 && !settings->new_head)))
    DT_TRY(norm_copy(&from->target_norm, m->net.outputs, &m->target_norm));

  if (settings->init && !self->provider->prepare &&
      (m->input_norm.precise_mean || m->target_norm.precise_mean))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has float64 statistics, which only data files can use. Set statistics=data.",
                   settings->init);

  norm *inputs = m->input_norm.width == 0 ? &m->input_norm : NULL;
  norm *targets = needs_targets && m->target_norm.width == 0 ? &m->target_norm : NULL;
  if (self->base.input_norm.width > 0 && !keeps_statistics(self) && !channels_have_statistics(settings))
    log_info("normalize measures the data anew; statistics=init would keep the statistics of %s",
             settings->init);
  return inputs || targets ? self->provider->measure(self->provider, m->input_scale, inputs, targets) : DT_OK;
}

dt_status setup_fill_model(setup *self) {
  const config *settings = self->settings;
  model *m = &self->model;
  DT_TRY(class_weights_find(settings, m, self->provider, &self->class_weights));
  DT_TRY(fill_statistics(self));
  if (self->provider->prepare) DT_TRY(self->provider->prepare(self->provider, m));
  model_free(&self->base);
  if (self->resumed) {
    memcpy(m->parameters, self->resumed->parameters, m->net.parameters * sizeof *m->parameters);
    m->audio = self->resumed->audio;
    return DT_OK;
  }
  net_initialize(&m->net, (uint64_t)settings->seed, settings->init_gain, settings->init_bias, m->parameters);
  weights_share share = {settings->init_layers, settings->new_head};
  return settings->init ? weights_load(m, settings->init, share, settings->init_names) : DT_OK;
}

train_options setup_train_options(const setup *self) {
  train_options options = options_for_training(self->settings);
  options.augment = self->augment;
  options.class_weights = self->class_weights;
  return options;
}

/* ---- Rows ---- */

/* Validation comes first, so that the training data's cache is sized by what is left. */
dt_status setup_attach(setup *self, trainer *t, stream_order *order) {
  data_provider *data = self->provider;
  iterator *valid = NULL;
  source *rows = NULL;
  iterator_options iterating;
  if (trainer_iterator_options(t, &iterating)) DT_TRY(data->open_iterator(data, &iterating, &valid));
  source_options options = trainer_source_options(t);
  dt_status status = data->open_source(data, &options, !self->resumed, order, &rows);
  if (status != DT_OK) {
    iterator_close(valid);
    return status;
  }
  if (data->release) data->release(data);
  return trainer_attach(t, rows, valid);
}

void setup_close(setup *self) {
  if (self->provider) self->provider->close(self->provider);
  model_free(&self->base);
  model_free(&self->model);
  free(self->class_weights);
}
