#include "src/train/checkpoint/folder.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/tree.h"
#include "src/model/model_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

const char *const run_file_names[RUN_FILE_COUNT] = {
    [RUN_REPORT] = "report.html",
    [RUN_SUMMARY] = "run.json",
    [RUN_MODEL] = "model.safetensors",
    [RUN_BEST] = "best.safetensors",
    [RUN_PREVIOUS] = "checkpoint.prev.safetensors",
    [RUN_CHECKPOINT] = "checkpoint.safetensors",
    [RUN_EVENTS] = "events.out.tfevents.dtrain",
    [RUN_METRICS] = "metrics.jsonl",
    [RUN_RECIPE] = "recipe.ini",
    [RUN_OWN_RECIPE] = "recipe.original.ini",
    [RUN_LOCK] = ".lock",
};

/* Ranks outlive a killed mpirun by a second or two, and a restart at once must not fail on that. */
static const double LOCK_WAIT_SECONDS = 5, LOCK_POLL_SECONDS = 0.02;
enum { RECIPE_MAX_BYTES = 1 << 24 };

static bool holds(const run_folder *folder, run_file file) { return file_exists(folder->paths[file]); }

/* ---- Its place ---- */

static dt_status set_place(run_folder *folder, const char *place) {
  folder->place = place;
  for (int file = 0; file < RUN_FILE_COUNT; file++) {
    free(folder->paths[file]);
    DT_TRY(file_join(place, run_file_names[file], &folder->paths[file]));
  }
  return DT_OK;
}

static bool leads_to(const char *path, int descriptor) {
  struct stat named, held;
  return stat(path, &named) == 0 && fstat(descriptor, &held) == 0 && named.st_dev == held.st_dev &&
         named.st_ino == held.st_ino;
}

dt_status folder_follow(run_folder *folder) {
  if (folder->held < 0) return DT_OK;
  if (!leads_to(folder->place, folder->held)) {
    char link[32], found[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder->held);
    if (!realpath(link, found) || !leads_to(found, folder->held))
      return DT_FAIL(
          DT_FAILED,
          "the run folder %s was removed under the run, which writes into no other. Start again, or "
          "resume from a copy of it with out=.",
          folder->place);
    log_warning("the run folder %s has moved to %s, and the run follows it.", folder->place, found);
    DT_TRY(set_place(folder, memcpy(folder->moved_to, found, sizeof found)));
  }
  if (!holds(folder, RUN_LOCK) || leads_to(folder->paths[RUN_LOCK], folder->lock)) return DT_OK;
  return DT_FAIL(
      DT_FAILED,
      "%s was removed, and another job has taken the folder, so this one writes no more there. Give "
      "each job its own out=.",
      folder->paths[RUN_LOCK]);
}

/* ---- Opening ---- */

/* The system drops the lock with its process, so a dead job's never blocks. */
static dt_status take_lock(run_folder *folder) {
  const char *out = folder->options.out;
  folder->held = open(out, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder->held >= 0)
    folder->lock = openat(folder->held, run_file_names[RUN_LOCK], O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (folder->lock < 0)
    return DT_FAIL(DT_BAD_INPUT, "cannot write in the run folder %s: %m. Choose another with out=.", out);
  double deadline = clock_seconds() + LOCK_WAIT_SECONDS;
  while (flock(folder->lock, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      log_warning("cannot lock %s: %m. See to it that no other job writes there.", out);
      break;
    }
    if (clock_seconds() > deadline)
      return DT_FAIL(DT_BAD_INPUT,
                     "%s is locked: another job is running in it. Wait for that job, or choose "
                     "another folder with out=.",
                     out);
    clock_sleep(LOCK_POLL_SECONDS);
  }
  return DT_OK;
}

static dt_status decide_overwrite(run_folder *folder) {
  const folder_options *options = &folder->options;
  const char *restarts = getenv("SLURM_RESTART_COUNT");
  if (!options->overwrite) return DT_OK;
  if (restarts && strtol(restarts, NULL, 10) > 0) {
    log_info("overwrite=true has no effect in a requeued job");
    return DT_OK;
  }
  if (options->init && file_exists(options->init) && tree_holds(options->out, options->init))
    return DT_FAIL(DT_BAD_INPUT,
                   "overwrite=true would clear %s, where init=%s lies. Choose another folder with "
                   "out=, or copy the file elsewhere.",
                   options->out, options->init);
  folder->overwrites = true;
  return DT_OK;
}

static dt_status read_checkpoint(run_folder *folder) {
  bool is_newer = false;
  dt_status status = checkpoint_read(folder->paths[RUN_CHECKPOINT], &folder->resumed, &is_newer);
  if (status != DT_BAD_INPUT || is_newer) return status;

  char damage[DT_MESSAGE_BYTES];
  snprintf(damage, sizeof damage, "%s", error_message());
  checkpoint_free(&folder->resumed);
  status = checkpoint_read(folder->paths[RUN_PREVIOUS], &folder->resumed, &is_newer);
  if (status == DT_FAILED) return status; /* out of memory: overwrite=true would be no cure */
  if (status != DT_OK)
    return DT_FAIL(status,
                   "no checkpoint in %s is whole, and nothing was changed there. Restore one, or start "
                   "afresh with overwrite=true.\n  %s\n  %s",
                   folder->options.out, damage, error_message());
  log_warning("%s Going back to %s.", damage, folder->paths[RUN_PREVIOUS]);
  folder->fell_back = true;
  return DT_OK;
}

/* `*recipe` stays NULL unless the folder holds only what a run leaves before its first checkpoint. */
static dt_status find_run(run_folder *folder, char **recipe) {
  const char *out = folder->options.out;
  if (!file_exists(out)) return DT_OK;
  DT_TRY(take_lock(folder));
  DT_TRY(decide_overwrite(folder));
  if (folder->overwrites) return DT_OK;

  folder->resumes = holds(folder, RUN_CHECKPOINT) || holds(folder, RUN_PREVIOUS);
  if (folder->resumes) return read_checkpoint(folder);
  if (holds(folder, RUN_MODEL) || (holds(folder, RUN_BEST) && !holds(folder, RUN_RECIPE)))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s holds a model, but no checkpoint to go on from. Choose another folder with "
                   "out=, or replace the model with overwrite=true.",
                   out);
  return holds(folder, RUN_BEST) ? file_read_text(folder->paths[RUN_RECIPE], RECIPE_MAX_BYTES, recipe)
                                 : DT_OK;
}

dt_status folder_open(folder_options options, const hardware *hw, run_folder *folder) {
  *folder = (run_folder){.options = options,
                         .hardware = hw,
                         .clock = stop_clock_start(options.time_limit),
                         .lock = -1,
                         .held = -1};
  DT_TRY(set_place(folder, options.out));
  if (hw->rank == 0) DT_TRY(find_run(folder, &folder->earlier_recipe));

  DT_TRY(comm_broadcast(hw->ranks, &folder->resumes, sizeof folder->resumes));
  if (folder->resumes) DT_TRY(checkpoint_broadcast(hw->ranks, &folder->resumed));
  folder->inputs = folder->resumed.inputs;
  folder->earlier_origin = folder->resumes ? RUN_CHECKPOINT : RUN_RECIPE;
  if (!folder->resumes) return DT_OK;
  folder->earlier_recipe = folder->resumed.recipe;
  folder->resumed.recipe = NULL;
  return DT_OK;
}

void folder_close(run_folder *folder) {
  if (!folder->hardware) return;
  metrics_close(&folder->metrics);
  checkpoint_free(&folder->resumed);
  free(folder->earlier_recipe);
  free(folder->recipe);
  for (int file = 0; file < RUN_FILE_COUNT; file++) free(folder->paths[file]);
  if (folder->lock >= 0) close(folder->lock);
  if (folder->held >= 0) close(folder->held);
}

/* ---- Writing ---- */

static dt_status create_folder(run_folder *folder) {
  const char *out = folder->options.out;
  DT_TRY(file_make_folders(out));
  DT_TRY(take_lock(folder));
  if (!holds(folder, RUN_RECIPE)) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "another job has just run in %s. Choose another folder with out=.", out);
}

static dt_status remove_files(const run_folder *folder, run_file end) {
  for (run_file file = 0; file < end; file++)
    if (unlink(folder->paths[file]) != 0 && errno != ENOENT)
      return DT_FAIL(DT_BAD_INPUT, "cannot remove %s: %m. Choose another folder with out=.",
                     folder->paths[file]);
  return DT_OK;
}

/* A recipe.ini that does not open with dtrain's own heading is somebody's work, and is kept. */
static dt_status write_recipe(run_folder *folder) {
  char *old = NULL;
  if (holds(folder, RUN_RECIPE))
    DT_TRY(file_read_all(folder->paths[RUN_RECIPE], RECIPE_MAX_BYTES, &old, NULL));
  bool is_foreign = old && strncmp(old, folder->recipe, strcspn(folder->recipe, "\n")) != 0;
  free(old);
  if (is_foreign) log_info("keeping %s as %s", folder->paths[RUN_RECIPE], folder->paths[RUN_OWN_RECIPE]);

  file_writer writer;
  DT_TRY(file_create(folder->paths[RUN_RECIPE], &writer));
  writer.previous = is_foreign ? folder->paths[RUN_OWN_RECIPE] : NULL;
  return file_finish(&writer, file_write(&writer, folder->recipe, strlen(folder->recipe)));
}

static dt_status open_metrics(run_folder *folder) {
  DT_TRY(metrics_open(folder->paths[RUN_METRICS], folder->resumed.metrics_bytes, &folder->metrics));
  return folder->options.tensorboard ? metrics_mirror(&folder->metrics, folder->paths[RUN_EVENTS]) : DT_OK;
}

static dt_status prepare_files(run_folder *folder) {
  if (folder->lock < 0) DT_TRY(create_folder(folder));
  DT_TRY(folder_follow(folder));
  /* Ctrl-C while the data loads may be a second thought about overwrite=true. */
  if (folder->overwrites && holds(folder, RUN_RECIPE) && stop_was_interrupted())
    return DT_FAIL(DT_FAILED, "interrupted before the first step: the run in %s is untouched.",
                   folder->options.out);
  if (folder->overwrites) DT_TRY(remove_files(folder, RUN_RECIPE));
  if (folder->resumes) DT_TRY(remove_files(folder, RUN_MODEL)); /* the report of an earlier end */
  DT_TRY(write_recipe(folder));
  return open_metrics(folder);
}

dt_status folder_begin(run_folder *folder, char *recipe) {
  folder->recipe = recipe;
  dt_status status = folder->hardware->rank == 0 ? prepare_files(folder) : DT_OK;
  checkpoint_free(&folder->resumed);
  return comm_agree(folder->hardware->ranks, status);
}

static dt_status restore_model(const char *path, const model *wanted) {
  model found = {0};
  bool is_right = model_read(path, &found) == DT_OK && found.net.parameters == wanted->net.parameters &&
                  memcmp(found.parameters, wanted->parameters, found.net.parameters * sizeof(float)) == 0;
  model_free(&found);
  if (is_right) return DT_OK;
  log_info("writing %s from the checkpoint", path);
  return model_write(path, wanted);
}

dt_status folder_restore_files(run_folder *folder) {
  if (folder->hardware->rank != 0) return DT_OK;
  DT_TRY(folder_follow(folder));
  if (folder->options.tensorboard) DT_TRY(open_metrics(folder));
  DT_TRY(restore_model(folder->paths[RUN_MODEL], &folder->resumed.model));
  model best = checkpoint_best_model(&folder->resumed);
  return best.parameters ? restore_model(folder->paths[RUN_BEST], &best) : DT_OK;
}

dt_status folder_write_model(run_folder *folder, run_file file, const model *m) {
  DT_TRY(folder_follow(folder));
  return model_write(folder->paths[file], m);
}

dt_status folder_write_checkpoint(run_folder *folder, const checkpoint *state) {
  DT_TRY(metrics_sync(&folder->metrics));
  DT_TRY(folder_follow(folder));
  DT_TRY(checkpoint_write(folder->paths[RUN_CHECKPOINT],
                          folder->fell_back ? NULL : folder->paths[RUN_PREVIOUS], state));
  folder->fell_back = false;
  return DT_OK;
}
