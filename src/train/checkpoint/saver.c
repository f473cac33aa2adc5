#include "src/train/checkpoint/saver.h"

#include "base/clock.h"
#include "base/failure.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "src/train/checkpoint/advice.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Short epochs may each bring a new best, far faster than a disk takes them. */
static const double BEST_PAUSE_SECONDS = 10;

struct saver {
  run_folder *folder;
  const model *trained;
  backend_plan *plan;

  /* The loop's thread alone uses these. */
  bool best_is_on_device; /* SNAPSHOT_BEST is newer than state.arrays[ARRAY_BEST] */
  bool best_is_unwritten;
  float best_variance_gain;
  double best_written_at;
  double overdue_at; /* when the write under way will have taken rank_timeout */
  bool has_thread;
  pthread_t thread;

  /* The writing thread's, from its start until it is joined. */
  bool exports_best, writes_best, writes_checkpoint;
  checkpoint state; /* its arrays are the saver's own; the rest of its model and its recipe are borrowed */
  kept_failure failure;

  sem_t best_slot; /* taken while the thread has yet to read SNAPSHOT_BEST */
  atomic_bool is_writing;
};

/* ---- The writing thread ---- */

/* An update can overflow even though its loss and gradient were finite. */
static dt_status export_part(saver *self, state_part part) {
  float *values = self->state.arrays[part];
  DT_TRY(plan_export(self->plan, SNAPSHOT_STATE, part, values));
  int faults = 0;
  for (size_t i = 0; i < self->state.model.net.parameters; i++) faults |= !isfinite(values[i]);
  if (!faults) return DT_OK;
  char what[256];
  snprintf(what, sizeof what,
           "the %s not finite after step %" PRId64 ": training has diverged, and nothing of it was saved.",
           part == PART_WEIGHTS ? "weights are" : "optimiser's state is", self->state.position.step);
  return advice_on_divergence(self->folder, what);
}

/* The checkpoint goes first, because the models can be made again from it. */
static dt_status write_files(saver *self) {
  run_folder *folder = self->folder;
  checkpoint *state = &self->state;
  if (self->exports_best) {
    dt_status status = plan_export(self->plan, SNAPSHOT_BEST, PART_WEIGHTS, state->arrays[ARRAY_BEST]);
    sem_post(&self->best_slot);
    DT_TRY(status);
  }
  if (self->writes_checkpoint) {
    for (int part = 0; part < PART_COUNT; part++)
      if (state->arrays[part]) DT_TRY(export_part(self, part));
    DT_TRY(folder_write_checkpoint(folder, state));
    DT_TRY(folder_write_model(folder, RUN_MODEL, &state->model));
  }
  if (!self->writes_best) return DT_OK;
  model best = checkpoint_best_model(state);
  return folder_write_model(folder, RUN_BEST, &best);
}

static void *run_thread(void *argument) {
  saver *self = argument;
  failure_keep(&self->failure, write_files(self));
  self->is_writing = false;
  return NULL;
}

/* ---- The loop's side ---- */

static void take_best_slot(saver *self) {
  while (sem_wait(&self->best_slot) != 0) continue; /* a signal came */
}

static dt_status start_writing(saver *self, bool with_checkpoint) {
  checkpoint *state = &self->state;
  state->model = *self->trained;
  state->model.parameters = state->arrays[PART_WEIGHTS];
  state->best_variance_gain = self->best_variance_gain;
  if (self->best_is_on_device && !state->arrays[ARRAY_BEST])
    DT_TRY(DT_NEW(state->arrays[ARRAY_BEST], state->model.net.parameters));

  self->writes_checkpoint = with_checkpoint;
  self->exports_best = self->best_is_on_device;
  self->writes_best = self->best_is_unwritten;
  self->best_is_on_device = self->best_is_unwritten = false;
  if (self->exports_best) take_best_slot(self);
  if (self->writes_best) self->best_written_at = clock_seconds();

  self->overdue_at = clock_seconds() + self->folder->hardware->asked.rank_timeout;
  self->is_writing = true;
  dt_status status = thread_start(&self->thread, run_thread, self, "to write files");
  self->has_thread = status == DT_OK;
  if (!self->has_thread) self->is_writing = false;
  if (!self->has_thread && self->exports_best) sem_post(&self->best_slot);
  return status;
}

bool saver_is_busy(const saver *self) { return self->is_writing; }

/* The watchdog ends the job if the write then gets nowhere for rank_timeout. */
dt_status saver_wait(saver *self) {
  if (!self->has_thread) return DT_OK;
  comm_busy(self->folder->hardware->ranks, "writing a checkpoint");
  pthread_join(self->thread, NULL);
  comm_busy(self->folder->hardware->ranks, NULL);
  self->has_thread = false;
  /* Whatever the cause, it is now the run that has failed, and not its input. */
  return failure_raise(&self->failure) == DT_OK ? DT_OK : DT_FAILED;
}

/* Steps taken beside a write that hangs could never be saved. */
dt_status saver_poll(saver *self) {
  if (self->is_writing && clock_seconds() < self->overdue_at) return DT_OK;
  if (self->is_writing)
    log_warning("a write to %s has taken longer than rank_timeout, so the run waits for it. Check that disk.",
                self->folder->options.out);
  return saver_wait(self);
}

dt_status saver_release(saver *self, snapshot_slot slot) {
  if (slot == SNAPSHOT_STATE) return saver_wait(self);
  take_best_slot(self);
  sem_post(&self->best_slot);
  return DT_OK;
}

dt_status saver_save(saver *self, const run_position *position) {
  self->state.position = *position;
  self->state.inputs = self->folder->inputs;
  self->state.recipe = self->folder->recipe;
  self->state.metrics_bytes = metrics_bytes(&self->folder->metrics);
  return start_writing(self, true);
}

void saver_keep_best(saver *self) {
  self->best_is_on_device = self->best_is_unwritten = true;
  self->best_variance_gain = self->trained->audio.variance_gain;
}

dt_status saver_offer_best(saver *self) {
  bool is_early = clock_seconds() - self->best_written_at < BEST_PAUSE_SECONDS;
  if (!self->best_is_unwritten || is_early || self->is_writing) return DT_OK;
  DT_TRY(saver_wait(self));
  return start_writing(self, false);
}

dt_status saver_flush_best(saver *self) {
  DT_TRY(saver_wait(self));
  if (self->best_is_unwritten) DT_TRY(start_writing(self, false));
  return saver_wait(self);
}

dt_status saver_create(run_folder *folder, const model *trained, backend_plan *plan, unsigned parts,
                       saver **out) {
  DT_TRY(DT_NEW(*out, 1));
  saver *self = *out;
  self->folder = folder;
  self->trained = trained;
  self->plan = plan;
  self->best_written_at = -INFINITY;
  sem_init(&self->best_slot, 0, 1);
  for (int part = 0; part < PART_COUNT; part++)
    if (parts >> part & 1) DT_TRY(DT_NEW(self->state.arrays[part], trained->net.parameters));

  /* A lost run may have left a later best.safetensors than its checkpoint knows of, so it is written anew. */
  checkpoint *resumed = &folder->resumed;
  self->state.arrays[ARRAY_BEST] = resumed->arrays[ARRAY_BEST];
  self->best_variance_gain = resumed->best_variance_gain;
  self->best_is_unwritten = resumed->arrays[ARRAY_BEST] != NULL;
  resumed->arrays[ARRAY_BEST] = NULL;
  return DT_OK;
}

void saver_destroy(saver *self) {
  if (!self) return;
  if (self->has_thread) pthread_join(self->thread, NULL);
  sem_destroy(&self->best_slot);
  for (int i = 0; i < ARRAY_COUNT; i++) free(self->state.arrays[i]);
  free(self);
}
