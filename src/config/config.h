/* A command's settings: the defaults, then a recipe, then the command line, checked and typed.
 *
 * No module sees them: src/cli/setup/options.c fills each one's own options from them.
 * keys.c describes each field. A key without a default is zero or NULL until it is given. */
#pragma once

#include "base/quantity.h"
#include "comm/comm.h"
#include "src/data/files/dataset.h"
#include "src/model/model.h"
#include "src/tasks/apply.h"
#include "src/train/schedule.h"

/* Bits, so that a key can list the commands that take it. */
typedef enum {
  COMMAND_TRAIN = 1 << 0,
  COMMAND_EVAL = 1 << 1,
  COMMAND_PREDICT = 1 << 2,
  COMMAND_ENHANCE = 1 << 3,
  COMMAND_SCORE = 1 << 4,
  COMMAND_PREPARE = 1 << 5,
  COMMAND_BPTRAIN = 1 << 6,
  COMMAND_CONVERT = 1 << 7,
  COMMAND_INSPECT = 1 << 8,
  COMMAND_REPORT = 1 << 9,
  COMMAND_BENCH = 1 << 10,
  COMMAND_DOCTOR = 1 << 11,
} command_id;

/* ---- Choices that no module declares. These and the modules' own are in the order of keys.c. ---- */

typedef enum { NORMALIZE_NONE, NORMALIZE_INPUTS, NORMALIZE_BOTH, NORMALIZE_CHANNELS } normalize_choice;
typedef enum { STATISTICS_INIT, STATISTICS_DATA } statistics_choice;
typedef enum { VALIDATE_RANK0, VALIDATE_ALL } validate_choice;
typedef enum { TARGET_MASK, TARGET_SPECTRUM } target_choice;
typedef enum { AUDIO_LENGTH_CONTENT, AUDIO_LENGTH_HEADER } audio_length_choice;
typedef enum { PAIR_LEVEL_VARIED, PAIR_LEVEL_RECORDED } pair_level_choice;
typedef enum { COLUMNS_FEATURES, COLUMNS_LABELS } columns_choice;
typedef enum { BYTE_ORDER_BIG, BYTE_ORDER_LITTLE } byte_order_choice;
#define EXCHANGE_ALL ((exchange_kind)(EXCHANGE_SHARDED + 1)) /* bench's */
typedef enum { VARIANT_ORIGINAL, VARIANT_2016, VARIANT_2017, VARIANT_2019 } variant_choice;

/* BPtrain's own keys, spelled as it spells them. It shares `norm_file` with `train`. */
typedef struct {
  variant_choice variant;
  const char *fea_file, *targ_file, *initwts_file, *outwts_file, *log_file;
  const char *train_sent_range, *cv_sent_range;
  int fea_dim, fea_context, targ_offset;
  number_list layersizes; /* whole numbers */
  int bunchsize, traincache;
  double lrate, momentum, weightcost;
  int dropoutflag;
  double visible_omit, hid_omit;
  int64_t init_randem_seed;
  double init_randem_weight_min, init_randem_weight_max, init_randem_bias_min, init_randem_bias_max;
  int gpu_used;
  const char *numlayers;
  int MLflag;
  double shapefactor;
} bptrain_keys;

enum { CONFIG_MAX_KEYS = 160 };

/* What must hold for a key to have an effect. needs.c has each one's wording. */
typedef enum {
  /* These follow from the keys of train and bench. */
  NEEDS_RUN = 1 << 0,
  NEEDS_FILES = 1 << 1,
  NEEDS_AUDIO = 1 << 2,
  NEEDS_MIXING = 1 << 3,
  NEEDS_NO_VALIDATION_SET = 1 << 4,
  NEEDS_SPLIT = 1 << 5,
  NEEDS_VALIDATION = 1 << 6,
  NEEDS_INIT = 1 << 7,
  NEEDS_RANDOM_WEIGHTS = 1 << 8,
  NEEDS_SGD = 1 << 9,
  NEEDS_BLOCK = 1 << 10,
  NEEDS_GRADIENTS = 1 << 11,
  NEEDS_VARIETY = 1 << 13,
  NEEDS_PAIRS = 1 << 14,
  NEEDS_MOMENTUM = 1 << 15,
  /* These depend on files, so the command adds them to `unmet`. */
  NEEDS_CHANNELS = 1 << 16,
  NEEDS_STATE_DICT = 1 << 17,
  NEEDS_DATA_CONVERSION = 1 << 18,
  NEEDS_WEIGHT_CONVERSION = 1 << 19,
  NEEDS_MODEL_OUTPUT = 1 << 20,
  NEEDS_HTK_OUTPUT = 1 << 21,
  NEEDS_TABLE = 1 << 22,
  NEEDS_PICTURES = 1 << 27,
} key_need;

typedef enum { ORIGIN_NONE, ORIGIN_RECIPE, ORIGIN_COMMAND_LINE } key_origin;

/* Paths open from the working folder. Text and lists are borrowed: those that were read live until
 * config_free, and a caller may point a field at its own. */
typedef struct {
  command_id command;
  const char *recipe;          /* the recipe's path, or NULL */
  const char *const *operands; /* the arguments that are neither keys nor the recipe, as typed */
  int operand_count;
  unsigned unmet; /* key_need bits */

  /* The net and its start. */
  const char *net, *init, *init_names;
  loss_kind loss;
  int init_layers, freeze;
  bool new_head;
  double init_gain, init_bias;
  int64_t seed;

  /* Data. */
  const char *train, *train_x, *train_y, *valid, *valid_x, *valid_y;
  const char *x_columns, *y_columns, *ignore_columns;
  missing_choice missing;
  header_choice header;
  decimal_choice decimal;
  glob_order_choice glob_order;
  label_mode labels;
  double input_scale;
  layout_choice layout;
  double valid_split;
  int64_t split_seed;
  bool stratify;
  const char *train_range, *valid_range;
  int context, frames;
  normalize_choice normalize;
  statistics_choice statistics;
  const char *norm_file;
  number_list input_mean, input_std;
  int crop, cutout;
  bool flip;
  bool shuffle;
  int64_t cache; /* bytes */

  /* Audio. */
  const char *clean, *noise, *noisy, *rir, *valid_clean, *valid_noisy;
  number_span snr;
  int rate;
  target_choice target;
  bool noise_aware, augment;
  pair_level_choice pair_level;
  int mixtures;
  audio_length_choice audio_length;

  /* Optimisation. */
  int bunch, epochs;
  optimizer_kind optimizer;
  number_list lr, momentum;
  bool nesterov;
  double weight_decay, label_smoothing;
  const char *class_weights;
  schedule_kind schedule;
  int warmup;
  monitor_choice monitor;
  int patience;
  double clip;

  /* Hardware and ranks. */
  device_choice device;
  precision precision;
  bool fast_paths;
  int threads;
  transport_choice comm;
  exchange_kind exchange;
  int sync_every;
  dt_type wire;
  validate_choice validate;
  double rank_timeout; /* seconds */

  /* The run folder. */
  const char *out; /* always set for `train` */
  bool overwrite;
  interval checkpoint_every;
  double time_limit; /* seconds; 0 is none */
  int log_every, valid_every;
  bool tensorboard;

  /* Other commands. */
  const char *x, *y;
  const char *range;
  output_choice output;
  const char *plot, *rows;
  double limit; /* dB, if given */
  span_list snr_list;
  byte_order_choice byte_order;
  columns_choice columns;
  shape input_shape; /* `784` is {784, 1, 1} and `28x28` is {1, 28, 28} */
  int steps;
  bptrain_keys bptrain;

  /* Private. */
  bool given[CONFIG_MAX_KEYS];
  key_origin origins[CONFIG_MAX_KEYS]; /* where each row was typed */
  struct config_allocation *allocations;
} config;

/* ---- Reading. Call config_free afterwards, on failure too. ---- */

/* Reads the arguments that follow the command's name. For `train` and `bench`, an argument that is not
 * key=value is the recipe. The last value of a key wins, and an empty one unsets a key that has
 * no default. */
dt_status config_read(config *settings, command_id command, int count, const char *const *arguments);

/* Reads the text that config_recipe wrote. `origin` names it in messages. */
dt_status config_read_text(config *settings, const char *text, const char *origin);

/* A run goes on as it began: each key that has a `former` value and is not given takes that of `earlier`. */
dt_status config_inherit(config *settings, const config *earlier);

/* Gives one key, as if it ended the command line. */
dt_status config_set(config *settings, const char *key, const char *value);

void config_free(config *settings);

/* ---- Given keys. These take a field: `CONFIG_GIVEN(settings, bptrain.MLflag)`. ---- */

#define CONFIG_GIVEN(settings, field) config_is_given(settings, offsetof(config, field))

/* Settles a value that depends on the data or on a model. It then counts as given, and reaches the recipe. */
#define CONFIG_RESOLVE(settings, field, ...)                                                                 \
  ((settings)->field = __VA_ARGS__, config_mark_given(settings, offsetof(config, field)))

bool config_is_given(const config *settings, size_t offset);
void config_mark_given(config *settings, size_t offset);

/* Warns, once, of each key that was typed and misses a condition. Call it when `unmet` is known. */
void config_warn_of_idle_keys(config *settings);

/* ---- Writing and comparing ---- */

typedef enum {
  KEY_DECIDES = 1 << 0,   /* it decides the result, and so is in recipe.ini */
  KEY_RESUMABLE = 1 << 1, /* a run may continue with another value all the same */
  KEY_FILES = 1 << 2,     /* it names input files, whose content matters and not their place */
  KEY_AUDIO = 1 << 3,     /* its default counts only where `clean` is given */
  KEY_COUNTED = 1 << 4,   /* a list whose length is checked, so that "1,5" need not be taken for 1.5 */
} key_flag;

/* recipe.ini: every KEY_DECIDES key that has a default, or is given and has an effect. Free the text with
 * free(). */
dt_status config_recipe(const config *settings, char **text);

typedef struct {
  const char *key;
  char before[512], after[512]; /* the values, cut short if need be, or "unset" */
} config_change;

/* Finds the first KEY_DECIDES key that differs, has an effect in `after`, and has none of the flags
 * `ignored`. */
bool config_differs(const config *before, const config *after, unsigned ignored, config_change *change);

/* Whether the key of `train` with this name differs. */
bool config_key_differs(const config *before, const config *after, const char *name);
