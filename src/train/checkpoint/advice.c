#include "src/train/checkpoint/advice.h"

#include "base/log.h"
#include "src/model/model_file.h"

#include <math.h>
#include <string.h>

/* Weights start below 1, and pass this many steps before they overflow. Only advice depends on it. */
static const float DIVERGED_WEIGHT = 1e3f;

static bool has_diverged(const model *m) {
  for (size_t i = 0; i < m->net.parameters; i++)
    if (fabsf(m->parameters[i]) > DIVERGED_WEIGHT) return true;
  return false;
}

static bool is_sound(const char *path) {
  model saved = {0};
  bool sound = model_read(path, &saved) == DT_OK && !has_diverged(&saved);
  model_free(&saved);
  return sound;
}

/* The words that the command needs in order to resume; they win over a recipe's and over earlier ones. */
static const char *resuming_keys(const run_folder *folder, char text[DT_MESSAGE_BYTES]) {
  bool moved = strcmp(folder->place, folder->options.out) != 0;
  bool overwrite = folder->options.overwrite;
  snprintf(text, DT_MESSAGE_BYTES, "%s%s%s%.4000s", moved || overwrite ? " with" : "",
           overwrite ? " overwrite=false" : "", moved ? " out=" : "", moved ? folder->place : "");
  return text;
}

dt_status advice_on_stop(const run_folder *folder, const char *what) {
  char keys[DT_MESSAGE_BYTES];
  return DT_FAIL(DT_STOPPED, "%s, with a checkpoint in %s. Run the same command%s to go on.", what,
                 folder->place, resuming_keys(folder, keys));
}

dt_status advice_on_divergence(const run_folder *folder, const char *what) {
  static const char afresh[] =
      "start afresh with overwrite=true, where warmup and normalize=inputs help too.";
  const char *last = folder->paths[RUN_CHECKPOINT], *previous = folder->paths[RUN_PREVIOUS];
  char keys[DT_MESSAGE_BYTES];
  if (!file_exists(last) && !file_exists(previous))
    return DT_FAIL(DT_FAILED, "%s Lower lr, or set clip=1. Or %s", what, afresh);
  if (is_sound(file_exists(last) ? last : previous))
    return DT_FAIL(DT_FAILED,
                   "%s Lower lr, or set clip=1, to go on from the checkpoint%s. If that fails too, %s", what,
                   resuming_keys(folder, keys), afresh);
  if (is_sound(previous))
    return DT_FAIL(
        DT_FAILED,
        "%s Its last checkpoint has huge weights too, so remove %s. Lower lr, or set clip=1, to go on "
        "from the one before%s. If that fails too, %s",
        what, last, resuming_keys(folder, keys), afresh);
  return DT_FAIL(DT_FAILED, "%s Its checkpoints have huge weights too. Lower lr, or set clip=1, and %s", what,
                 afresh);
}

void advice_on_resuming(const run_folder *folder) {
  if (has_diverged(&folder->resumed.model))
    log_warning(
        "the checkpoint has weights beyond %g. If that is from divergence, a lower rate will not undo "
        "it: start afresh with overwrite=true.",
        DIVERGED_WEIGHT);
}
