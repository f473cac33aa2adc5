#include "src/train/schedule.h"

#include <math.h>

static const double NEWBOB_HALVE_BELOW = 0.01, NEWBOB_END_BELOW = 0.001;

double schedule_rate(schedule_options options, newbob state, int64_t epoch_steps, int64_t step) {
  double rate = ldexp(number_list_at(options.lr, (int)(step / epoch_steps)), -state.halvings);
  if (step < options.warmup) return rate * (double)(step + 1) / (double)options.warmup;

  double falling_steps = fmax(1, (double)(options.epochs * epoch_steps - options.warmup));
  double elapsed = fmin(1, (double)(step - options.warmup) / falling_steps);
  switch (options.kind) {
  case SCHEDULE_LINEAR: return rate * (1 - elapsed);
  case SCHEDULE_COSINE: return rate * (1 + cos(M_PI * elapsed)) / 2;
  case SCHEDULE_CONSTANT:
  case SCHEDULE_NEWBOB: break;
  }
  return rate;
}

newbob schedule_judge(newbob state, double best_loss, double loss) {
  double gain = best_loss > 0 ? (best_loss - loss) / best_loss : 0;
  if (state.halvings > 0 && gain < NEWBOB_END_BELOW)
    state.ended = true;
  else if (state.halvings > 0 || gain < NEWBOB_HALVE_BELOW)
    state.halvings++;
  return state;
}
