#include "src/cli/setup/options.h"

#include "src/data/loader/memory_budget.h"
#include "src/formats/media/sound.h"

input_options options_for_input(const config *settings) {
  return (input_options){.layout = settings->layout,
                         .input_scale = CONFIG_GIVEN(settings, input_scale) ? settings->input_scale : 0,
                         .has_layout = CONFIG_GIVEN(settings, layout)};
}

inference_options options_for_inference(const config *settings) {
  return (inference_options){.precision = settings->precision, .general_path = !settings->fast_paths};
}

apply_options options_for_apply(const config *settings) {
  return (apply_options){.range = settings->range,
                         .device = settings->device,
                         .threads = settings->threads,
                         .input = options_for_input(settings),
                         .inference = options_for_inference(settings)};
}

corpus_options options_for_corpus(const config *settings) {
  return (corpus_options){.key = "clean",
                          .clean = settings->clean,
                          .noise = settings->noise,
                          .noisy = settings->noisy,
                          .rir = settings->noisy ? NULL : settings->rir,
                          .frames = settings->frames,
                          .rate = settings->rate,
                          .augment = settings->augment,
                          .valid_split = settings->valid_clean ? 0 : settings->valid_split,
                          .cache = settings->cache,
                          .sound_flags =
                              settings->audio_length == AUDIO_LENGTH_HEADER ? SOUND_TRUST_HEADER : 0,
                          .seed = (uint64_t)settings->seed,
                          .split_seed = (uint64_t)settings->split_seed};
}

mixture_options options_for_mixtures(const config *settings) {
  return (mixture_options){.mixtures = settings->mixtures,
                           .conditions = {.snr = settings->snr,
                                          .augment = settings->augment,
                                          .varies_pairs = settings->pair_level == PAIR_LEVEL_VARIED,
                                          .sequences = settings->frames > 0},
                           .target = settings->loss == LOSS_COMPRESSED ? MIX_COMPRESSED
                                     : settings->target == TARGET_MASK ? MIX_MASK
                                                                       : MIX_SPECTRUM,
                           .seed = (uint64_t)settings->seed,
                           .split_seed = (uint64_t)settings->split_seed};
}

hardware_options options_for_hardware(const config *settings) {
  return (hardware_options){.device = settings->device,
                            .threads = settings->threads,
                            .precision = settings->precision,
                            .rank_timeout = settings->rank_timeout,
                            .transport = settings->comm,
                            .general_path = !settings->fast_paths};
}

schedule_options options_for_schedule(const config *settings) {
  return (schedule_options){
      .lr = settings->lr, .warmup = settings->warmup, .epochs = settings->epochs, .kind = settings->schedule};
}

train_options options_for_training(const config *settings) {
  return (train_options){.bunch = settings->bunch,
                         .shuffle = settings->shuffle,
                         .cache = settings->cache,
                         .optimizer = settings->optimizer,
                         .momentum = settings->momentum,
                         .nesterov = settings->nesterov,
                         .label_smoothing = settings->label_smoothing,
                         .weight_decay = settings->weight_decay,
                         .clip = settings->clip,
                         .exchange = settings->exchange,
                         .sync_every = settings->sync_every,
                         .wire = settings->wire,
                         .checkpoint_every = settings->checkpoint_every,
                         .log_every = settings->log_every,
                         .valid_every = settings->valid_every,
                         .monitor = settings->monitor,
                         .patience = settings->patience,
                         .seed = (uint64_t)settings->seed,
                         .schedule = options_for_schedule(settings),
                         .shares_validation = settings->validate == VALIDATE_ALL,
                         .divergence_advice = "Lower lr, or set clip=1."};
}

folder_options options_for_folder(const config *settings) {
  return (folder_options){.out = settings->out,
                          .init = settings->init,
                          .overwrite = settings->overwrite,
                          .tensorboard = settings->tensorboard,
                          .time_limit = settings->time_limit};
}

const loss_kind *options_loss(const config *settings) {
  return CONFIG_GIVEN(settings, loss) ? &settings->loss : NULL;
}

void options_describe_audio(const config *settings, model_audio *audio) {
  if (CONFIG_GIVEN(settings, rate)) audio->rate = settings->rate;
  if (CONFIG_GIVEN(settings, target))
    audio->target = settings->target == TARGET_MASK ? AUDIO_TARGET_MASK : AUDIO_TARGET_SPECTRUM;
}

/* As the keys say, or else as the model takes them. */
static picture_shape choose_picture_shape(const config *settings, const model *m) {
  picture_shape wanted = m ? row_form_picture(m->frame, m->layout == LAYOUT_HWC) : (picture_shape){0};
  shape given = settings->input_shape;
  if (CONFIG_GIVEN(settings, input_shape) && settings->command == COMMAND_TRAIN)
    wanted = (picture_shape){given.channels, given.height, given.width, wanted.channels_last};
  if (CONFIG_GIVEN(settings, layout)) wanted.channels_last = settings->layout == LAYOUT_HWC;
  return wanted;
}

table_request options_for_tables(const config *settings, const model *m) {
  table_request request = {.x_columns = settings->x_columns,
                           .y_columns = settings->y_columns,
                           .ignore_columns = settings->ignore_columns,
                           .missing = settings->missing,
                           .header = settings->header,
                           .decimal = settings->decimal,
                           .wants_classes = settings->labels == LABELS_CLASSES,
                           .wants_values = settings->labels == LABELS_VALUES,
                           .most_bytes = memory_budget_of_host(1) / 2};
  if (m && m->names.fills_missing && !CONFIG_GIVEN(settings, missing)) request.missing = MISSING_MEAN;
  request.picture = choose_picture_shape(settings, m);
  bool has_frames = CONFIG_GIVEN(settings, frames) ? settings->frames : m && m->rule.frames;
  if (has_frames && settings->command != COMMAND_CONVERT) request.sentence_rank = 2;
  if (m) request.known = m->names;
  if (settings->new_head || settings->init_layers > 0)
    request.known.targets = request.known.classes = (name_list){0};
  return request;
}

dt_status options_open_dataset(config *settings, const model *m, named_files inputs, named_files targets,
                               dataset **data) {
  DT_TRY(dataset_open_with(inputs, targets, GLOB_ORDER_NATURAL, options_for_tables(settings, m), data));
  if ((*data)->inputs->row.rank != 3) settings->unmet |= NEEDS_CHANNELS;
  if (!schema_has_columns(&(*data)->names)) settings->unmet |= NEEDS_TABLE;
  config_warn_of_idle_keys(settings);
  return dataset_fill_gaps(*data, &m->names);
}
