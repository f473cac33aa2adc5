/* From a command line and a recipe to a config. */
#include "base/file.h"
#include "src/config/entries.h"
#include "src/config/value.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { RECIPE_MAX_BYTES = 1 << 24 };

/* ---- From entries to fields ---- */

/* The fields of other commands' keys get their defaults too, so that one front end can fill in another's. */
static dt_status start(config *settings, command_id command) {
  *settings = (config){.command = command};
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    bool is_replaced = !(key->commands & command) &&
                       (key_find(command, key->name) || key != &config_keys[key_row_of_field(key->offset)]);
    if (key->fallback && !is_replaced) DT_TRY(value_parse(settings, key, key->fallback, NULL));
  }
  return DT_OK;
}

/* An empty value is more likely an unset shell variable than a wish for the default, so it unsets only a key
 * that has none. BPtrain's scripts rely on it for every key. */
static bool means_unset(command_id command, const config_key *key, const char *value) {
  if (value[0] == '\0')
    return !key->fallback || command == COMMAND_BPTRAIN ||
           (command == COMMAND_CONVERT && key->commands & COMMAND_BPTRAIN);
  if (key->type == VALUE_RANGE && command != COMMAND_BPTRAIN) return strcasecmp(value, "all") == 0;
  return key->type == VALUE_SECONDS && !key->fallback && strcasecmp(value, "none") == 0;
}

static dt_status apply_entry(config *settings, const config_key *key, const entry *typed,
                             const char *folder) {
  /* The default folder must not stand in for an unset shell variable: overwrite=true would clear it. */
  if (key->offset == offsetof(config, out) && typed->value[0] == '\0')
    return DT_FAIL(DT_BAD_INPUT, "out= is empty. Name a folder, or leave the key out.");
  if (means_unset(settings->command, key, typed->value)) return DT_OK;
  dt_status status = value_parse(settings, key, typed->value, folder);
  if (status == DT_BAD_INPUT)
    error_set("%s=%.200s is not valid. %s", typed->name, typed->value, error_message());
  DT_TRY(status);
  config_mark_given(settings, key->offset);
  settings->origins[key - config_keys] = typed->line > 0 ? ORIGIN_RECIPE : ORIGIN_COMMAND_LINE;
  return DT_OK;
}

/* `folder` holds the recipe, or is NULL for the working folder. */
static dt_status apply_entries(config *settings, const entries *all, const char *folder) {
  for (int row = 0; row < config_key_count; row++) {
    const entry *typed = &all->rows[row];
    if (!typed->value) continue;
    dt_status status = apply_entry(settings, &config_keys[row], typed, typed->line > 0 ? folder : NULL);
    if (status != DT_OK) return status == DT_BAD_INPUT ? entries_refuse(all, typed->line) : status;
  }
  return DT_OK;
}

static dt_status default_out(config *settings) {
  const char *name = settings->recipe ? basename(settings->recipe) : "run", *dot = strrchr(name, '.');
  const char *task = getenv("SLURM_ARRAY_TASK_ID");
  char out[PATH_MAX];
  snprintf(out, sizeof out, "runs/%.*s%s%s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)),
           name, task ? "-" : "", task ? task : "");
  settings->out = config_copy(settings, out);
  return settings->out ? DT_OK : DT_FAILED;
}

/* The defaults and the rules that involve two keys. */
static dt_status finish_training_keys(config *settings) {
  static const double adamw_rate = 0.001;
  if (settings->optimizer == OPTIMIZER_ADAMW && !CONFIG_GIVEN(settings, lr))
    settings->lr = (number_list){&adamw_rate, 1};
  /* A model converted from BPtrain may bring an even window. */
  if (settings->context % 2 == 0 && !settings->init)
    return DT_FAIL(DT_BAD_INPUT,
                   "context=%d is not valid. The window is centred on its frame, so make it odd.",
                   settings->context);
  return settings->out ? DT_OK : default_out(settings);
}

/* ---- The command line ---- */

static bool takes_recipe(command_id command) { return command == COMMAND_TRAIN || command == COMMAND_BENCH; }

/* The length of the name in `name=value`, or 0. A path such as runs/lr=0.1/model.safetensors is no key. */
static size_t name_length(const char *argument) {
  size_t length = strcspn(argument, "=/");
  return argument[length] == '=' ? length : 0;
}

static dt_status add_argument(config *settings, entries *all, const char *argument) {
  char *name = config_copy(settings, argument);
  if (!name) return DT_FAILED;
  size_t length = name_length(name);
  name[length] = '\0';
  return entries_add(all, settings->command, (entry){name + strspn(name, "-"), name + length + 1, 0});
}

/* Recognises the usual ways in which key=value falls apart in a shell. */
static dt_status check_operand(command_id command, const char *previous, const char *argument) {
  const char *name = argument + strspn(argument, "-");
  if (file_exists(argument) || (command == COMMAND_ENHANCE && strcmp(argument, "-") == 0)) return DT_OK;
  if (name != argument || argument[0] == '=' || key_find(command, name))
    return DT_FAIL(DT_BAD_INPUT, "%.200s is not key=value. Join the two with = and no spaces, as in lr=0.1.",
                   argument);
  if (name_length(previous) > 0 && strncmp(previous + strspn(previous, "-"), "net=", 4) == 0 &&
      !strchr(argument, '/') && !file_has_suffix(argument, ".ini"))
    return DT_FAIL(DT_BAD_INPUT,
                   "%.200s is not key=value. Put the whole net in quotes, as in net=\"%.200s %.200s\".",
                   argument, previous + name_length(previous) + 1, argument);
  return DT_OK;
}

static dt_status find_operands(config *settings, int count, const char *const *arguments) {
  const char **operands = config_allocate(settings, (size_t)count * sizeof *operands);
  if (!operands) return DT_FAILED;
  settings->operands = operands;
  for (int i = 0; i < count; i++) {
    if (name_length(arguments[i]) > 0) continue;
    DT_TRY(check_operand(settings->command, i > 0 ? arguments[i - 1] : "", arguments[i]));
    if (takes_recipe(settings->command) && !settings->recipe)
      settings->recipe = arguments[i];
    else
      operands[settings->operand_count++] = arguments[i];
  }
  return DT_OK;
}

static dt_status add_recipe_text(config *settings, entries *all, const char *text) {
  char *copy = config_copy(settings, text);
  return copy ? entries_add_recipe(all, settings->command, copy) : DT_FAILED;
}

static dt_status add_recipe_file(config *settings, entries *all, const char **folder) {
  const char *slash = strrchr(settings->recipe, '/');
  if (slash) {
    char *copy = config_copy(settings, settings->recipe);
    if (!copy) return DT_FAILED;
    copy[slash - settings->recipe] = '\0';
    *folder = copy;
  }
  all->recipe = settings->recipe;
  char *text;
  DT_TRY(file_read_text(settings->recipe, RECIPE_MAX_BYTES, &text));
  dt_status status = add_recipe_text(settings, all, text);
  free(text);
  return status;
}

dt_status config_read(config *settings, command_id command, int count, const char *const *arguments) {
  entries all = {0};
  const char *folder = NULL;
  DT_TRY(start(settings, command));
  DT_TRY(find_operands(settings, count, arguments));
  if (settings->recipe) DT_TRY(add_recipe_file(settings, &all, &folder));
  for (int i = 0; i < count; i++)
    if (name_length(arguments[i]) > 0) DT_TRY(add_argument(settings, &all, arguments[i]));
  DT_TRY(apply_entries(settings, &all, folder));
  return takes_recipe(command) ? finish_training_keys(settings) : DT_OK;
}

dt_status config_read_text(config *settings, const char *text, const char *origin) {
  entries all = {.recipe = origin};
  DT_TRY(start(settings, COMMAND_TRAIN));
  for (int row = 0; row < config_key_count; row++)
    all.rows[row] = (entry){config_keys[row].name, config_keys[row].former, 0};
  DT_TRY(add_recipe_text(settings, &all, text));
  return apply_entries(settings, &all, NULL);
}

dt_status config_inherit(config *settings, const config *earlier) {
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    if (!key->former || config_is_given(settings, key->offset)) continue;
    char *value;
    DT_TRY(key_spell(earlier, key, &value));
    dt_status status = value_parse(settings, key, value, NULL);
    free(value);
    DT_TRY(status);
    config_mark_given(settings, key->offset);
  }
  return DT_OK;
}

dt_status config_set(config *settings, const char *key, const char *value) {
  entries all = {0};
  DT_TRY(entries_add(&all, settings->command, (entry){key, value, 0}));
  return apply_entries(settings, &all, NULL);
}
