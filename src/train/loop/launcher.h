/* Launches and their control records.
 *
 * Ranks must stop, save and cut their launches at the same steps, yet no host may wait for its device in
 * order to find out when. So clocks and signals only vote. Each launch sums the votes over the ranks, and
 * every host acts on the record of LAUNCH_LAG launches ago, which has long been ready and reads the same
 * everywhere. */
#pragma once

#include "kernels/plan.h"
#include "src/train/hardware.h"

enum { LAUNCH_LAG = 2 };

typedef struct {
  bool stop, save;
} launch_votes;

/* A launch that has run. */
typedef struct {
  int steps;
  int last_bunch; /* global rows in its last step; the others had a whole bunch */
  launch_record record;
} launch_result;

typedef struct {
  const hardware *hardware;
  backend_plan *plan;
  double seconds;      /* that a launch should take at most */
  int length;          /* the most steps in the next launch */
  launch_votes agreed; /* what any rank has voted for, in the records read so far */

  launch_result pending[LAUNCH_MAX_PENDING]; /* a ring */
  int64_t launched, collected;
  int64_t timed_steps; /* collected since `timed_from` */
  double timed_from;
} launcher;

launcher launcher_create(const hardware *hw, backend_plan *plan, bool in_blocks, double rank_timeout);

/* How many of `most` steps to launch next: a power of two, since a GPU builds a graph for each length. */
int launcher_length(const launcher *self, int64_t most);

/* Collective. */
dt_status launcher_launch(launcher *self, const slab *data, const step_args *steps, int count, int last_bunch,
                          launch_votes votes);

static inline int launcher_pending(const launcher *self) { return (int)(self->launched - self->collected); }

/* Waits for the oldest pending launch and counts its votes. The result lasts until the next launch. */
dt_status launcher_collect(launcher *self, const launch_result **result);
