#include "src/cli/setup/resume.h"

#include "base/file.h"
#include "base/log.h"
#include "src/cli/setup/options.h"
#include "src/data/rows/fingerprint.h"
#include "src/train/checkpoint/advice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WAYS_OUT "start afresh with overwrite=true, or choose another folder with out=."

static dt_status refuse_key(const resumption *self, const char *key, const char *before, const char *after) {
  return DT_FAIL(DT_BAD_INPUT,
                 "%s holds a run with %s=%s, which cannot go on with %s=%s. Change it back, " WAYS_OUT,
                 self->settings->out, key, before ? before : "unset", key, after ? after : "unset");
}

static dt_status refuse_data(const resumption *self, const char *what) {
  return DT_FAIL(DT_BAD_INPUT, "the %s has changed since the run in %s began. Restore it, " WAYS_OUT, what,
                 self->settings->out);
}

static const char *training_keys(const config *settings) {
  if (settings->train) return "training data (train)";
  return settings->clean ? "training data (clean, noise, noisy or rir)"
                         : "training data (train_x or train_y)";
}

dt_status resume_open(run_folder *folder, config *settings, resumption *self) {
  *self = (resumption){.folder = folder, .settings = settings};
  if (!folder->earlier_recipe) return DT_OK;
  DT_TRY(config_read_text(&self->earlier, folder->earlier_recipe, folder->paths[folder->earlier_origin]));
  return config_inherit(settings, &self->earlier);
}

dt_status resume_check_settings(const resumption *self, const model *m) {
  if (!self->folder->earlier_recipe) return DT_OK;
  /* Without a checkpoint there are no hashes by which a file could be known in another place. */
  unsigned ignored = KEY_RESUMABLE | (self->folder->resumes ? KEY_FILES : 0);
  exchange_kind before = self->earlier.exchange, after = self->settings->exchange;
  if ((before == EXCHANGE_BLOCK) != (after == EXCHANGE_BLOCK))
    return refuse_key(self, "exchange", exchange_name(before), exchange_name(after));
  config_change change;
  if (config_differs(&self->earlier, self->settings, ignored, &change))
    return refuse_key(self, change.key, change.before, change.after);

  const model *old = &self->folder->resumed.model;
  if (self->folder->resumes &&
      (old->frame.width != m->frame.width || old->net.parameters != m->net.parameters))
    return refuse_data(self, training_keys(self->settings));
  return DT_OK;
}

/* 0 for no file. */
static dt_status hash_file(const char *path, uint64_t *hash) {
  *hash = 0;
  if (!path) return DT_OK;
  char *content = NULL;
  size_t bytes = 0;
  DT_TRY(file_read_all(path, SIZE_MAX / 2, &content, &bytes));
  *hash = fingerprint_add(0, content, bytes) | 1;
  free(content);
  return DT_OK;
}

/* `init` and `norm_file` are read only when a run starts, so under its old path one may since have changed or
 * gone. Another path must hold what the old one did. */
static dt_status check_start_file(const resumption *self, const char *key, const char *before,
                                  const char *after, uint64_t first_hash) {
  bool same_path = !config_key_differs(&self->earlier, self->settings, key);
  uint64_t hash = 0;
  dt_status status = hash_file(after, &hash);
  if (!same_path)
    return status != DT_OK || hash == first_hash ? status : refuse_key(self, key, before, after);
  if (status == DT_OK && hash != first_hash)
    log_warning("%s=%s has changed since the run began, and the run keeps what it read then. To use the new "
                "one, " WAYS_OUT,
                key, after);
  return DT_OK;
}

dt_status resume_check_inputs(const resumption *self, const source *rows, const data_provider *data) {
  if (self->folder->hardware->rank != 0) return DT_OK;
  const config *settings = self->settings, *earlier = &self->earlier;
  run_inputs *inputs = &self->folder->inputs;
  if (!self->folder->resumes) {
    inputs->data = rows->fingerprint;
    inputs->stamp = rows->stamp;
    inputs->validation = data->validation_hash;
    inputs->all_validation = data->all_validation_hash;
    DT_TRY(hash_file(settings->init, &inputs->init));
    return hash_file(settings->norm_file, &inputs->norm_file);
  }

  if (inputs->data != (data->resident_hash ? data->resident_hash : rows->fingerprint))
    return refuse_data(self, training_keys(settings));
  if (inputs->validation != data->validation_hash)
    return refuse_data(self, settings->clean   ? "validation data (valid_clean or valid_noisy)"
                             : settings->valid ? "validation data (valid)"
                                               : "validation data (valid_x or valid_y)");
  DT_TRY(check_start_file(self, "init", earlier->init, settings->init, inputs->init));
  DT_TRY(check_start_file(self, "norm_file", earlier->norm_file, settings->norm_file, inputs->norm_file));
  if (inputs->all_validation && inputs->all_validation != data->all_validation_hash)
    log_warning(
        "some validation rows have changed since the checkpoint, so the losses before and after it do not "
        "compare. Check %s.",
        settings->valid     ? "valid"
        : settings->valid_x ? "valid_x and valid_y"
        : settings->train   ? "train"
                            : "train_x and train_y");
  if (inputs->stamp != rows->stamp && !data->resident_hash)
    log_warning(
        "the %s was copied or modified since the checkpoint. It is too large to compare in full, and the "
        "rows that were sampled are the same.",
        training_keys(settings));
  inputs->data = rows->fingerprint;
  inputs->stamp = rows->stamp;
  inputs->all_validation = data->all_validation_hash;
  return DT_OK;
}

/* The key that a run has changed to take smaller steps, or NULL. */
static const char *changed_step_key(const resumption *self) {
  return config_key_differs(&self->earlier, self->settings, "lr")     ? "lr"
         : config_key_differs(&self->earlier, self->settings, "clip") ? "clip"
                                                                      : NULL;
}

void resume_warn_of_idle_changes(const resumption *self) {
  const char *key = changed_step_key(self);
  if (key)
    log_warning("the run in %s was trained with another %s, and has no steps left for this one. To use "
                "it, " WAYS_OUT,
                self->settings->out, key);
}

static void log_changes(const resumption *self, const run_position *at, int64_t epoch_steps) {
  const config *settings = self->settings, *earlier = &self->earlier;
  if (!self->folder->earlier_recipe) return;
  if (!self->folder->resumes) {
    log_info("the run in %s ended before its first checkpoint, and starts again", settings->out);
    return;
  }
  log_info("resuming %s from step %" PRId64 " (epoch %d)", settings->out, at->step,
           (int)(at->step / epoch_steps) + 1);
  stream_order old = self->folder->resumed.inputs.order, order = self->folder->inputs.order;
  if (settings->shuffle && (old.slab_steps != order.slab_steps || old.substreams != order.substreams))
    log_warning("the rows take a new order to fit the lower cache%s.",
                at->step % epoch_steps ? ", so this one epoch repeats some rows and leaves out others" : "");
  if (earlier->exchange != settings->exchange)
    log_info("exchange changes from %s to %s", exchange_name(earlier->exchange),
             exchange_name(settings->exchange));
  if (earlier->clip != settings->clip) log_info("clip changes from %g to %g", earlier->clip, settings->clip);
  if (earlier->epochs != settings->epochs)
    log_info("epochs changes from %d to %d", earlier->epochs, settings->epochs);
  if (earlier->epochs == settings->epochs && !config_key_differs(earlier, settings, "lr")) return;

  double before = schedule_rate(options_for_schedule(earlier), at->newbob, epoch_steps, at->step);
  double after = schedule_rate(options_for_schedule(settings), at->newbob, epoch_steps, at->step);
  if (before == after)
    log_info("the learning rate of the next step stays at %g", after);
  else
    log_info("the learning rate of the next step changes from %g to %g", before, after);
}

void resume_log(const resumption *self, const run_position *at, int64_t epoch_steps) {
  log_changes(self, at, epoch_steps);
  if (self->folder->resumes && changed_step_key(self)) advice_on_resuming(self->folder);
}
