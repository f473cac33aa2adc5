/* The run folder: its lock, its files, and what a new command may do to the run that it holds. Every rank has
 * a run_folder, and only rank 0 touches the disk. Nothing is changed there before folder_begin. */
#pragma once

#include "src/train/checkpoint/checkpoint.h"
#include "src/train/hardware.h"
#include "src/train/monitor/metrics.h"
#include "src/train/stop.h"

/* In the order in which overwrite=true removes them: what a kill leaves part of the way is still a run. */
typedef enum {
  RUN_REPORT,
  RUN_SUMMARY,
  RUN_MODEL,
  RUN_BEST,
  RUN_PREVIOUS,
  RUN_CHECKPOINT,
  RUN_EVENTS,
  RUN_METRICS,
  RUN_RECIPE, /* this and those below are never removed */
  RUN_OWN_RECIPE,
  RUN_LOCK, /* or two jobs could lock two files */
  RUN_FILE_COUNT,
} run_file;

extern const char *const run_file_names[RUN_FILE_COUNT];

typedef struct {
  const char *out;
  const char *init; /* a file that overwriting must spare, or NULL */
  bool overwrite, tensorboard;
  double time_limit; /* seconds; 0 for none */
} folder_options;

typedef struct run_folder {
  folder_options options;
  const hardware *hardware;
  stop_clock clock;
  const char *place;           /* `out`, or where the folder has been moved to */
  char *paths[RUN_FILE_COUNT]; /* in it */

  bool resumes;
  checkpoint resumed; /* if it does; it lasts until folder_begin */
  /* The recipe of the run that it resumes, or starts again from only best.safetensors; else NULL. */
  char *earlier_recipe;
  run_file earlier_origin; /* the file that held it */
  run_inputs inputs;

  /* Rank 0's. */
  int lock, held; /* descriptors of .lock and of the folder itself, or -1 */
  char moved_to[PATH_MAX];
  bool overwrites;
  bool fell_back; /* checkpoint.safetensors is damaged, and must not become the previous one */
  char *recipe;
  metrics_file metrics;
} run_folder;

/* Locks `out` if it exists, and gives every rank its checkpoint. Close it even on failure. Collective. */
dt_status folder_open(folder_options options, const hardware *hw, run_folder *folder);
void folder_close(run_folder *folder); /* takes a zeroed one */

/* Makes the folder ready for steps: clears it under overwrite=true, writes `recipe` as recipe.ini, and cuts
 * metrics.jsonl back to the checkpoint. It takes the text over. Collective. */
dt_status folder_begin(run_folder *folder, char *recipe);

/* Before each write: points `place` and `paths` at the folder that was locked, wherever that now is. Fails if
 * it is gone, or has become another job's. From the one thread that writes. */
dt_status folder_follow(run_folder *folder);

/* For a finished run: writes again any model that a kill has left missing or behind the checkpoint, and the
 * event file if it is asked for. */
dt_status folder_restore_files(run_folder *folder);

dt_status folder_write_model(run_folder *folder, run_file file, const model *m);

/* Publishes a checkpoint, once the metrics that it vouches for are on the disk. From the writing thread. */
dt_status folder_write_checkpoint(run_folder *folder, const checkpoint *state);
