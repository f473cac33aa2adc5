/* Writes a run's checkpoints and models on a thread of its own, from snapshots that stay on the device. Rank
 * 0 has one. A failure on that thread is returned by a later call; after one, only release, wait and destroy.
 */
#pragma once

#include "src/train/checkpoint/folder.h"

typedef struct saver saver;

/* `parts` has a bit for each state_part that the plan has. The arguments outlive the saver. */
dt_status saver_create(run_folder *folder, const model *trained, backend_plan *plan, unsigned parts,
                       saver **out);

/* Lets a write that is under way end. Takes NULL. */
void saver_destroy(saver *self);

/* Waits until the thread has done with a slot, so that a new snapshot may be taken into it. */
dt_status saver_release(saver *self, snapshot_slot slot);

/* Starts on checkpoint.safetensors, model.safetensors and any new best.safetensors, from a new
 * SNAPSHOT_STATE. */
dt_status saver_save(saver *self, const run_position *position);

/* Notes that SNAPSHOT_BEST is new. */
void saver_keep_best(saver *self);

/* Starts on best.safetensors if it is out of date, unless it was written seconds ago or the thread
 * is busy. */
dt_status saver_offer_best(saver *self);

/* Brings best.safetensors up to date, and waits. */
dt_status saver_flush_best(saver *self);

bool saver_is_busy(const saver *self);
dt_status saver_poll(saver *self); /* waits only for a write that has outlasted rank_timeout */
dt_status saver_wait(saver *self);
