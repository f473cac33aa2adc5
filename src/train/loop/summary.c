#include "src/train/loop/summary.h"

#include "base/file.h"
#include "src/eval/evaluate.h"
#include "src/model/model_file.h"
#include "src/train/loop/trainer.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static dt_status read_best(const run_folder *folder, model *m) {
  const char *path = folder->paths[RUN_BEST];
  model best = {0};
  dt_status status = model_read(path, &best);
  if (status == DT_OK && best.net.parameters != m->net.parameters)
    status = DT_FAIL(DT_FAILED, "%s was replaced under the run. The same command again restores it.", path);
  if (status == DT_OK) memcpy(m->parameters, best.parameters, m->net.parameters * sizeof *m->parameters);
  model_free(&best);
  return status;
}

/* A run that has ended has its best weights in the folder. */
static dt_status return_to_best(trainer *t) {
  const hardware *hw = t->job.hardware;
  model *m = t->job.model;
  if (t->position.best_epoch * t->source->steps == t->position.step) return DT_OK;
  if (hw->rank == 0) DT_TRY(read_best(t->job.folder, m));
  DT_TRY(comm_broadcast(hw->ranks, m->parameters, m->net.parameters * sizeof *m->parameters));
  return plan_import(t->plan, PART_WEIGHTS, m->parameters);
}

static dt_status add_results(trainer *t, json_t *summary) {
  const hardware *hw = t->job.hardware;
  if (t->position.best_epoch == 0) return DT_OK;
  if (t->job.model->loss ==
      LOSS_COMPRESSED) { /* its outputs have no targets of their own to be scored against */
    json_object_set_new(summary, "best", json_pack("{s:i}", "epoch", t->position.best_epoch));
    return DT_OK;
  }
  DT_TRY(return_to_best(t));
  if (!t->valid) return DT_OK;
  eval_pass pass = {.model = t->job.model,
                    .device = hw->device,
                    .plan = t->plan,
                    .rows = t->valid,
                    .ranks = t->job.options.shares_validation ? hw->ranks : NULL};
  json_t *best = json_pack("{s:i}", "epoch", t->position.best_epoch);
  json_object_set_new(summary, "best", best);
  comm_busy(hw->ranks, "validating");
  DT_TRY(evaluate_rows(&pass, best, best));
  comm_busy(hw->ranks, NULL);
  /* Scripts that read run.json find the matrix at its top. */
  json_t *confusion = json_object_get(best, "confusion");
  if (confusion) json_object_set(summary, "confusion", confusion);
  json_object_del(best, "confusion");
  return DT_OK;
}

static dt_status add_devices(const hardware *hw, json_t *summary) {
  char **names = NULL;
  DT_TRY(comm_gather_strings(hw->ranks, hw->device->name, &names));
  json_t *devices = json_array();
  for (int rank = 0; rank < hw->size; rank++) json_array_append_new(devices, json_string(names[rank]));
  json_object_set_new(summary, "devices", devices);
  free((void *)names);
  return DT_OK;
}

static dt_status write_json(const char *path, const json_t *value) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  json_dumpf(value, writer.stream, 0);
  fputc('\n', writer.stream);
  return file_finish(&writer, DT_OK);
}

dt_status summary_write(trainer *t) {
  const hardware *hw = t->job.hardware;
  json_t *summary = json_pack("{s:i, s:s, s:s}", "ranks", hw->size, "comm", comm_exchange_name(hw->ranks),
                              "precision", precision_name(hw->precision));
  if (!summary) return DT_FAIL(DT_FAILED, "out of memory while writing run.json.");
  dt_status status = add_devices(hw, summary);
  if (status == DT_OK) status = folder_follow(t->job.folder);
  if (status == DT_OK) status = add_results(t, summary);
  if (status == DT_OK) status = folder_follow(t->job.folder);
  if (status == DT_OK && hw->rank == 0) status = write_json(t->job.folder->paths[RUN_SUMMARY], summary);
  json_decref(summary);
  return status;
}
