/* Finding rows in the table of keys. */
#include "base/text.h"
#include "src/config/keys.h"

#include <string.h>
#include <strings.h>

/* What other trainers call a key, where spelling alone would not lead to it. */
static const struct {
  const char *theirs, *ours;
} other_names[] = {
    {"learning_rate", "lr"}, {"learning-rate", "lr"},  {"lrate", "lr"},        {"weightcost", "weight_decay"},
    {"wd", "weight_decay"},  {"layersizes", "net"},    {"layers", "net"},      {"model", "net"},
    {"dropout", "net"},      {"fea_file", "train_x"},  {"gpu", "device"},      {"targ_file", "train_y"},
    {"output", "out"},       {"initwts_file", "init"}, {"dtype", "precision"},
};

const config_key *key_find(command_id command, const char *name) {
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++)
    if (key->commands & command &&
        (strcmp(key->name, name) == 0 || (key->alias && strcmp(key->alias, name) == 0)))
      return key;
  return NULL;
}

int key_row_of_field(size_t offset) {
  int row = 0;
  while (row < config_key_count - 1 && config_keys[row].offset != offset) row++;
  return row;
}

const char *key_nearest(command_id command, const char *name) {
  for (size_t i = 0; i < sizeof other_names / sizeof *other_names; i++)
    if (strcasecmp(name, other_names[i].theirs) == 0 && key_find(command, other_names[i].ours))
      return other_names[i].ours;
  nearest_word search = {.typed = name};
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    if (!(key->commands & command)) continue;
    text_consider(&search, key->name);
    if (key->alias) text_consider(&search, key->alias);
  }
  return search.best;
}

const char *key_placeholder(const config_key *key) {
  static const char *const placeholders[] = {
      [VALUE_TEXT] = "TEXT",
      [VALUE_PATH] = "PATH",
      [VALUE_PATHS] = "FILES",
      [VALUE_BOOL] = "true|false",
      [VALUE_INT] = "N",
      [VALUE_INT64] = "N",
      [VALUE_NUMBER] = "X",
      [VALUE_NUMBERS] = "X[,X...]",
      [VALUE_INTS] = "N,N...",
      [VALUE_RANGE] = "A-B",
      [VALUE_SPAN] = "LOW:HIGH",
      [VALUE_SECONDS] = "TIME",
      [VALUE_BYTES] = "SIZE",
      [VALUE_INTERVAL] = "STEPS|TIME",
      [VALUE_SHAPE] = "SHAPE",
      [VALUE_RATE] = "8000|16000",
      [VALUE_SPANS] = "LOW:HIGH[,...]",
  };
  return key->type == VALUE_CHOICE ? key->choices : placeholders[key->type];
}
