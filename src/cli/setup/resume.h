/* What may change between a run and the command that continues it. */
#pragma once

#include "src/cli/setup/provider.h"
#include "src/train/checkpoint/folder.h"

typedef struct {
  run_folder *folder;
  config *settings;
  config earlier; /* of the folder's earlier_recipe, if it has one */
} resumption;

/* Reads the earlier run's keys, and gives `settings` those that a run keeps. Free `earlier` even on failure.
 */
dt_status resume_open(run_folder *folder, config *settings, resumption *self);

/* Refuses any key that must stay and has not, by name, and a model that the data has given another shape. */
dt_status resume_check_settings(const resumption *self, const model *m);

/* Notes in a new run what its files hold, and refuses to continue an old one on other content. Files may
 * move. */
dt_status resume_check_inputs(const resumption *self, const source *rows, const data_provider *data);

/* Says where the run goes on, which keys have changed, and what that does to the rate. */
void resume_log(const resumption *self, const run_position *at, int64_t epoch_steps);

/* For a finished run, whose result could pass for that of a new `lr` or `clip`. */
void resume_warn_of_idle_changes(const resumption *self);
