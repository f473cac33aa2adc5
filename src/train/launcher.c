#include "src/train/launcher.h"

#include "base/clock.h"

enum { VOTE_STOP, VOTE_SAVE, VOTE_STEP_SECONDS, VOTE_COUNT };
_Static_assert((int)VOTE_COUNT <= (int)LAUNCH_VOTES, "a record has no room for the votes");
_Static_assert((int)LAUNCH_LAG < (int)LAUNCH_MAX_PENDING, "a backend cannot hold so many launches");

/* Long enough to hide the host's work, and short enough that a signal is answered at once. */
static const double LAUNCH_SECONDS = 0.04;

launcher launcher_create(const hardware *hw, backend_plan *plan) {
  return (launcher){.hardware = hw, .plan = plan, .length = 1};
}

/* Rank 0's clock speaks for all. The first launch, which loads kernels and connects ranks, is left out. */
static float step_seconds(const launcher *self) {
  if (self->hardware->rank != 0 || self->timed_steps == 0) return 0;
  return (float)((clock_seconds() - self->timed_from) / (double)self->timed_steps);
}

static int length_for(float seconds) {
  int length = 1;
  while (length < LAUNCH_MAX_STEPS && 2 * length * (double)seconds <= LAUNCH_SECONDS) length *= 2;
  return length;
}

int launcher_length(const launcher *self, int64_t most) {
  int length = self->length;
  while (length > most) length /= 2;
  return length;
}

dt_status launcher_launch(launcher *self, const slab *data, const step_args *steps, int count, int last_bunch,
                          launch_votes votes) {
  float ballot[LAUNCH_VOTES] = {
      [VOTE_STOP] = votes.stop, [VOTE_SAVE] = votes.save, [VOTE_STEP_SECONDS] = step_seconds(self)};
  DT_TRY(self->hardware->device->ops->launch(self->plan, data, steps, count, ballot));
  launch_result *slot = &self->pending[self->launched++ % LAUNCH_MAX_PENDING];
  slot->steps = count;
  slot->last_bunch = last_bunch;
  return DT_OK;
}

dt_status launcher_collect(launcher *self, const launch_result **result) {
  launch_result *slot = &self->pending[self->collected % LAUNCH_MAX_PENDING];
  DT_TRY(self->hardware->device->ops->collect(self->plan, &slot->record));
  if (self->collected++ == 0)
    self->timed_from = clock_seconds();
  else
    self->timed_steps += slot->steps;

  const float *votes = slot->record.votes;
  self->agreed.stop |= votes[VOTE_STOP] > 0;
  self->agreed.save |= votes[VOTE_SAVE] > 0;
  if (votes[VOTE_STEP_SECONDS] > 0) self->length = length_for(votes[VOTE_STEP_SECONDS]);
  *result = slot;
  return DT_OK;
}
