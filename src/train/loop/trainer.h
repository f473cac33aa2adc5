/* The inside of a trainer, shared by trainer.c, which builds one, and loop.c, which runs it. */
#pragma once

#include "base/failure.h"
#include "src/train/checkpoint/folder.h"
#include "src/train/checkpoint/saver.h"
#include "src/train/loop/launcher.h"
#include "src/train/loop/train.h"
#include "src/train/monitor/progress.h"

struct trainer {
  train_job job;
  const backend *ops;
  backend_plan *plan;
  unsigned parts;           /* a bit for each state_part that the plan has */
  exchange_kind exchange;   /* the options', but allreduce for one rank */
  backend_stream *follower; /* by which the host waits for collectives outside a launch */
  int eval_rows;
  source *source;
  iterator *valid;

  run_position position; /* as of the last collected launch */
  int64_t launched;      /* steps; up to LAUNCH_LAG launches ahead of position.step */
  launcher launcher;
  source_slab slab;
  int64_t slab_left; /* its steps that are not yet launched */
  int64_t next_row;  /* its first descriptor that is not yet used */

  /* Block momentum. sync_every is 0 when every step is in sync. */
  int sync_every;
  float block_momentum;
  bool in_block; /* a run that one rank saved may resume between two syncs */
  double block_started;
  int64_t blocks; /* that this process has ended */

  saver *saver; /* rank 0's, with a folder */
  int64_t saved_step;
  double saved_at;
  kept_failure write_failure; /* the first, held until the ranks have agreed to stop */

  progress bar;
  train_times times;
  double epoch_started;
  bool advised;
};
