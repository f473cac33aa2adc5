#include "src/train/loop/summary.h"

#include "base/file.h"
#include "base/memory.h"
#include "src/eval/evaluate.h"
#include "src/train/loop/trainer.h"

#include <jansson.h>
#include <stdlib.h>

static json_t *matrix_to_json(const int64_t *counts, int classes) {
  json_t *matrix = json_array();
  for (int label = 0; label < classes; label++) {
    json_t *row = json_array();
    for (int guess = 0; guess < classes; guess++) json_array_append_new(row, json_integer(*counts++));
    json_array_append_new(matrix, row);
  }
  return matrix;
}

static dt_status add_confusion(trainer *t, json_t *summary) {
  const hardware *hw = t->job.hardware;
  int classes = model_class_count(t->job.model);
  if (!t->job.model->classes || t->job.valid_rows == 0 || classes > CONFUSION_MAX_CLASSES) return DT_OK;

  size_t cells = (size_t)classes * (size_t)classes;
  eval_score score = {0};
  dt_status status = DT_OK;
  comm_busy(hw->ranks, "validating");
  if (t->valid) DT_TRY_GOTO(evaluate_rows(t->job.model, hw->device, t->plan, t->valid, &score));
  comm_busy(hw->ranks, NULL);
  if (!score.confusion) DT_TRY_GOTO(DT_NEW(score.confusion, cells));
  DT_TRY_GOTO(comm_sum_integers(hw->ranks, score.confusion, cells));
  json_object_set_new(summary, "confusion", matrix_to_json(score.confusion, classes));
done:
  free(score.confusion);
  return status;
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
  if (status == DT_OK) status = add_confusion(t, summary);
  if (status == DT_OK) status = folder_follow(t->job.folder);
  if (status == DT_OK && hw->rank == 0) status = write_json(t->job.folder->paths[RUN_SUMMARY], summary);
  json_decref(summary);
  return status;
}
