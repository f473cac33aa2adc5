/* dtrain train: trains a net into a run folder, or goes on with the run that is there. */
#include "base/failure.h"
#include "base/file.h"
#include "base/log.h"
#include "src/cli/commands.h"
#include "src/cli/setup/input_stamps.h"
#include "src/cli/setup/options.h"
#include "src/cli/setup/resume.h"
#include "src/cli/setup/setup.h"
#include "src/report/report.h"
#include "src/report/run.h"
#include "src/train/loop/summary.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
  hardware hardware;
  run_folder folder;
  resumption resumption;
  setup setup;
  trainer *trainer;
  input_stamps stamps; /* rank 0's, from before anything was read */
} run;

/* Everything that can be refused is refused here, before the folder is changed. */
static dt_status prepare(run *r, config *settings, comm *ranks) {
  DT_TRY(hardware_open(options_for_hardware(settings), ranks, &r->hardware));
  DT_TRY(folder_open(options_for_folder(settings), &r->hardware, &r->folder));
  DT_TRY(resume_open(&r->folder, settings, &r->resumption));
  if (r->hardware.rank == 0) r->stamps = input_stamps_take(settings);
  DT_TRY(setup_open(settings, &r->hardware, r->folder.resumes ? &r->folder.resumed.model : NULL, &r->setup));
  DT_TRY(resume_check_settings(&r->resumption, &r->setup.model));
  DT_TRY(setup_fill_model(&r->setup));

  train_job job = {.options = setup_train_options(&r->setup),
                   .hardware = &r->hardware,
                   .model = &r->setup.model,
                   .gradient_factor = 1,
                   .valid_rows = r->setup.provider->valid_rows,
                   .valid_pairs = r->setup.provider->valid_pairs,
                   .folder = &r->folder};
  dt_status status = trainer_create(&job, &r->trainer);
  if (status != DT_OK && r->folder.resumes)
    return DT_FAIL(status, "%s A run that resumes keeps its bunch and net: to change those, give a new out=.",
                   error_message());
  DT_TRY(status);
  DT_TRY(setup_attach(&r->setup, r->trainer, &r->folder.inputs.order));
  return comm_agree(ranks,
                    resume_check_inputs(&r->resumption, trainer_source(r->trainer), r->setup.provider));
}

static void log_start(const run *r, const config *settings) {
  const source *rows = trainer_source(r->trainer);
  hardware_log(&r->hardware, settings->exchange, settings->wire);
  net_log_table(&r->setup.model.net);
  log_info("%" PRId64 " training rows%s in %" PRId64 " steps an epoch; %" PRId64 " validation rows",
           rows->rows, r->folder.inputs.order.substreams > 0 ? ", streamed," : "", rows->steps,
           r->setup.provider->valid_rows);
  resume_log(&r->resumption, trainer_position(r->trainer), rows->steps);
}

/* From the folder, since a run that has already finished may have been trained elsewhere. */
static void log_outcome(const run *r) {
  run_record record;
  if (run_read(r->folder.place, 0, &record) == DT_OK && file_exists(r->folder.paths[RUN_REPORT])) {
    const json_t *devices = json_object_get(record.summary, "devices");
    const char *device = json_string_value(json_array_get(devices, 0));
    size_t ranks = json_array_size(devices);
    double error = record.best[FIGURE_VALID_ERROR];
    char reached[64] = "";
    if (!isnan(error)) snprintf(reached, sizeof reached, ", to a validation error of %.2f%%", 100 * error);
    if (device)
      log_info("trained on %s (%zu rank%s)%s; the report is %s", device, ranks, ranks == 1 ? "" : "s",
               reached, r->folder.paths[RUN_REPORT]);
  }
  run_free(&record);
}

static void log_best(const run_position *at, monitor_choice monitor, const char *path) {
  char text[64] = "";
  switch (monitor) {
  case MONITOR_LOSS: snprintf(text, sizeof text, "lowest validation loss was %.5g", at->best_loss); break;
  case MONITOR_ERROR:
    snprintf(text, sizeof text, "lowest validation error was %.2f%%", 100 * at->best_figure);
    break;
  case MONITOR_STOI: snprintf(text, sizeof text, "highest STOI was %.4f", at->best_figure); break;
  case MONITOR_SI_SDR: snprintf(text, sizeof text, "highest SI-SDR was %.2f dB", at->best_figure); break;
  }
  log_info("the %s, in epoch %d: %s", text, at->best_epoch, path);
}

static void log_end(const run *r, const config *settings, const char *state) {
  const run_position *at = trainer_position(r->trainer);
  int epochs = (int)(at->step / trainer_source(r->trainer)->steps);
  const char *cause = epochs >= settings->epochs ? ""
                      : at->newbob.ended         ? ", when newbob found no more gain"
                                                 : ", when patience ran out";
  log_info("%s after %d epoch%s%s: %s", state, epochs, epochs == 1 ? "" : "s", cause,
           r->folder.paths[RUN_MODEL]);
  if (at->best_epoch > 0) log_best(at, settings->monitor, r->folder.paths[RUN_BEST]);
  if (r->hardware.rank == 0) log_outcome(r);
}

static dt_status write_report(run *r) {
  DT_TRY(summary_write(r->trainer));
  /* The weights are safe by now, and `dtrain report` can try again. */
  if (comm_rank(r->hardware.ranks) == 0 && report_write(&r->folder.place, 1, NULL, NULL) != DT_OK)
    log_warning("there is no report: %s", error_message());
  return DT_OK;
}

/* A kill after the last checkpoint may have come before the files that are made from it. */
static dt_status revisit_finished(run *r, const config *settings) {
  bool has_report = file_exists(r->folder.paths[RUN_REPORT]);
  DT_TRY(folder_restore_files(&r->folder));
  DT_TRY(comm_broadcast(r->hardware.ranks, &has_report, sizeof has_report));
  if (!has_report) DT_TRY(write_report(r));
  resume_warn_of_idle_changes(&r->resumption);
  log_end(r, settings, "the run has already finished,");
  return DT_OK;
}

static dt_status train(run *r, const config *settings) {
  log_start(r, settings);
  char *recipe = NULL;
  DT_TRY(config_recipe(settings, &recipe));
  DT_TRY(folder_begin(&r->folder, recipe));
  kept_failure outcome = {0};
  failure_keep(&outcome, trainer_run(r->trainer, INT64_MAX));
  comm_busy(r->hardware.ranks, "checking the inputs");
  if (r->hardware.rank == 0 && (outcome.status == DT_OK || outcome.status == DT_STOPPED))
    input_stamps_compare(settings, &r->stamps);
  comm_busy(r->hardware.ranks, NULL);
  DT_TRY(failure_raise(&outcome));
  DT_TRY(write_report(r));
  log_end(r, settings, "finished");
  return DT_OK;
}

dt_status command_train(config *settings, comm *ranks) {
  run r = {0};
  dt_status status = prepare(&r, settings, ranks);
  if (status == DT_OK)
    status = trainer_finished(r.trainer) ? revisit_finished(&r, settings) : train(&r, settings);
  trainer_destroy(r.trainer);
  setup_close(&r.setup);
  config_free(&r.resumption.earlier);
  folder_close(&r.folder);
  hardware_close(&r.hardware);
  return status;
}
