/* When a key has no effect. Each row of keys.c lists the conditions that it needs. */
#include "base/log.h"
#include "src/config/keys.h"

/* Each completes "KEY has no effect ...". A key that misses several conditions gets the first. */
static const struct {
  key_need need;
  const char *reason;
} reasons[] = {
    {NEEDS_RUN, "in bench, which keeps no run folder and times `steps`"},
    {NEEDS_DATA_CONVERSION, "when weights are converted"},
    {NEEDS_WEIGHT_CONVERSION, "when data is converted"},
    {NEEDS_MODEL_OUTPUT, "on a file that holds weights alone; a .safetensors model would keep it"},
    {NEEDS_HTK_OUTPUT, "unless HTK files are written"},
    {NEEDS_FILES, "where the rows come from clean or input_shape"},
    {NEEDS_TABLE, "unless the data is a text table"},
    {NEEDS_AUDIO, "unless the run trains from audio, with clean"},
    {NEEDS_MIXING, "beside noisy, whose pairs are mixed already"},
    {NEEDS_PAIRS, "without noisy"},
    {NEEDS_VARIETY, "beside pair_level=recorded"},
    {NEEDS_NO_VALIDATION_SET, "beside valid, valid_x, valid_clean or valid_range"},
    {NEEDS_SPLIT, "without valid_split"},
    {NEEDS_VALIDATION, "without validation data"},
    {NEEDS_INIT, "without init"},
    {NEEDS_STATE_DICT, "unless the weights are a state dict from elsewhere"},
    {NEEDS_RANDOM_WEIGHTS, "where init gives every layer"},
    {NEEDS_CHANNELS, "unless a row has three dimensions"},
    {NEEDS_PICTURES, "unless the run trains on a folder of pictures"},
    {NEEDS_SGD, "on adamw, whose betas are fixed"},
    {NEEDS_MOMENTUM, "without momentum"},
    {NEEDS_BLOCK, "without exchange=block"},
    {NEEDS_GRADIENTS, "under exchange=block, which sends weights in fp32"},
};

static unsigned unmet_in_training(const config *s) {
  bool has_validation_set = s->valid || s->valid_x || s->valid_clean || s->valid_range,
       splits = s->clean || s->valid_split > 0;
  unsigned unmet = 0;
  if (s->command == COMMAND_BENCH) unmet |= NEEDS_RUN;
  if (s->clean || (s->command == COMMAND_BENCH && CONFIG_GIVEN(s, input_shape))) unmet |= NEEDS_FILES;
  if (!s->clean) unmet |= NEEDS_AUDIO;
  if (s->noisy) unmet |= NEEDS_MIXING;
  if (!s->noisy) unmet |= NEEDS_PAIRS;
  if (s->noisy && s->pair_level == PAIR_LEVEL_RECORDED && !s->frames) unmet |= NEEDS_VARIETY;
  if (has_validation_set) unmet |= NEEDS_NO_VALIDATION_SET;
  if (!splits) unmet |= has_validation_set ? NEEDS_SPLIT : NEEDS_SPLIT | NEEDS_VALIDATION;
  if (!s->init) unmet |= NEEDS_INIT | NEEDS_STATE_DICT;
  if (s->init && s->init_layers == 0 && !s->new_head) unmet |= NEEDS_RANDOM_WEIGHTS;
  if (s->optimizer != OPTIMIZER_SGD) unmet |= NEEDS_SGD;
  if (!number_list_any(s->momentum)) unmet |= NEEDS_MOMENTUM;
  if (s->exchange != EXCHANGE_BLOCK && s->exchange != EXCHANGE_ALL) unmet |= NEEDS_BLOCK;
  if (s->exchange == EXCHANGE_BLOCK) unmet |= NEEDS_GRADIENTS;
  return unmet;
}

const char *key_idle_reason(const config *settings, const config_key *key) {
  unsigned unmet = settings->unmet;
  if (settings->command & (COMMAND_TRAIN | COMMAND_BENCH)) unmet |= unmet_in_training(settings);
  for (size_t i = 0; i < sizeof reasons / sizeof *reasons; i++)
    if (key->needs & unmet & reasons[i].need) return reasons[i].reason;
  return NULL;
}

/* recipe.ini spells out defaults that nobody asked for, and bench is meant to read any recipe. */
static bool was_asked_for(const config *settings, const config_key *key) {
  key_origin origin = settings->origins[key - config_keys];
  if (origin != ORIGIN_RECIPE) return origin == ORIGIN_COMMAND_LINE;
  return settings->command != COMMAND_BENCH && !key_holds_default(settings, key);
}

void config_warn_of_idle_keys(config *settings) {
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    const char *reason = key_idle_reason(settings, key);
    if (!reason || !was_asked_for(settings, key)) continue;
    log_warning("%s has no effect %s. Leave it out.", key->name, reason);
    settings->origins[key - config_keys] = ORIGIN_NONE;
  }
}
