#include "src/train/loop/launcher.h"

#include "base/clock.h"

#include <math.h>

enum { VOTE_STOP, VOTE_SAVE, VOTE_LENGTH, VOTE_COUNT };
_Static_assert((int)VOTE_COUNT <= (int)LAUNCH_VOTES, "a record has no room for the votes");
_Static_assert((int)LAUNCH_LAG < (int)LAUNCH_MAX_PENDING, "a backend cannot hold so many launches");

/* Long enough to hide the host's work, and short enough that a signal is answered at once. */
static const double LAUNCH_SECONDS = 0.04;

/* Between two syncs of block momentum, ranks wait for each other only at a launch's record, and no signal is
 * answered anyway. Long launches let their speeds even out, but must show progress well within rank_timeout.
 */
static const double BLOCK_LAUNCH_SECONDS = 8, BLOCK_LAUNCHES_IN_TIMEOUT = 50;

launcher launcher_create(const hardware *hw, backend_plan *plan, bool in_blocks, double rank_timeout) {
  double seconds = in_blocks ? fmin(BLOCK_LAUNCH_SECONDS, rank_timeout / BLOCK_LAUNCHES_IN_TIMEOUT) : 0;
  return (launcher){.hardware = hw, .plan = plan, .seconds = fmax(seconds, LAUNCH_SECONDS), .length = 1};
}

/* Rank 0's clock speaks for all. The first launch, which loads kernels and connects ranks, is left out. */
static float length_vote(const launcher *self) {
  if (self->hardware->rank != 0 || self->timed_steps == 0) return 0;
  double step_seconds = (clock_seconds() - self->timed_from) / (double)self->timed_steps;
  int length = 1;
  while (length < LAUNCH_MAX_STEPS && 2 * length * step_seconds <= self->seconds) length *= 2;
  return (float)length;
}

int launcher_length(const launcher *self, int64_t most) {
  int length = self->length;
  while (length > most) length /= 2;
  return length;
}

static void note_gpu(const launcher *self, gpu_state state) {
  comm_note_gpu(self->hardware->ranks, self->hardware->device, state);
}

dt_status launcher_launch(launcher *self, const slab *data, const step_args *steps, int count, int last_bunch,
                          launch_votes votes) {
  float ballot[LAUNCH_VOTES] = {
      [VOTE_STOP] = votes.stop, [VOTE_SAVE] = votes.save, [VOTE_LENGTH] = length_vote(self)};
  note_gpu(self, GPU_AWAITED);
  DT_TRY(plan_launch(self->plan, data, steps, count, ballot));
  note_gpu(self, GPU_QUEUED);
  launch_result *slot = &self->pending[self->launched++ % LAUNCH_MAX_PENDING];
  slot->steps = count;
  slot->last_bunch = last_bunch;
  return DT_OK;
}

dt_status launcher_collect(launcher *self, const launch_result **result) {
  launch_result *slot = &self->pending[self->collected % LAUNCH_MAX_PENDING];
  note_gpu(self, GPU_AWAITED);
  DT_TRY(plan_collect(self->plan, &slot->record));
  note_gpu(self, launcher_pending(self) > 1 ? GPU_QUEUED : GPU_IDLE);
  if (self->collected++ == 0)
    self->timed_from = clock_seconds();
  else
    self->timed_steps += slot->steps;

  const float *votes = slot->record.votes;
  self->agreed.stop |= votes[VOTE_STOP] > 0;
  self->agreed.save |= votes[VOTE_SAVE] > 0;
  if (votes[VOTE_LENGTH] > 0) self->length = (int)votes[VOTE_LENGTH];
  *result = slot;
  return DT_OK;
}
