#include "src/train/loop/speech_scores.h"

#include "base/memory.h"
#include "src/audio/score.h"
#include "src/data/mixtures/recordings.h"
#include "src/enhance/enhancer.h"

#include <stdlib.h>

typedef struct {
  const recordings *pairs;
  speech_scores *scores; /* of each */
} trial;

static dt_status open_pair(void *context, enhancer_seat *seat) {
  seat->name = ((trial *)context)->pairs->items[seat->index].noisy->path;
  seat->channels = 1;
  return DT_OK;
}

static dt_status read_noisy(void *context, enhancer_seat *seat) {
  const recordings *pairs = ((trial *)context)->pairs;
  const recording *pair = &pairs->items[seat->index];
  seat->ended = true;
  return recordings_load(pairs, pair, pair->noisy, &seat->tracks->input);
}

static dt_status score_pair(void *context, enhancer_seat *seat, dt_status status) {
  DT_TRY(status);
  const trial *t = context;
  const recording *pair = &t->pairs->items[seat->index];
  const waveform *enhanced = &seat->tracks->output;
  speech_scores *result = &t->scores[seat->index];
  waveform clean = {0};
  DT_TRY_GOTO(recordings_load(t->pairs, pair, pair->file, &clean));
  result->si_sdr = score_si_sdr(clean.samples, enhanced->samples, clean.count);
  status = score_stoi(&clean, enhanced, t->pairs->rate, &result->stoi, NULL);
done:
  waveform_free(&clean);
  return status;
}

dt_status speech_scores_check_stoi(const recordings *pairs) {
  for (const recording *pair = pairs->items; pair < pairs->items + pairs->count; pair++) {
    waveform clean = {0};
    double stoi = NAN;
    dt_status status = recordings_load(pairs, pair, pair->file, &clean);
    if (status == DT_OK) status = score_stoi(&clean, &clean, pairs->rate, &stoi, NULL);
    waveform_free(&clean);
    if (status != DT_OK || !isnan(stoi)) return status;
  }
  return DT_FAIL(DT_BAD_INPUT, "monitor=stoi needs 0.4 s of speech, which no recording of valid_clean has. "
                               "Give longer ones, or use monitor=si_sdr.");
}

dt_status speech_scores_measure(const model *m, const hardware *hw, const recordings *pairs,
                                speech_scores *means) {
  static const enhancer_io io = {.open = open_pair, .read = read_noisy, .close = score_pair};
  trial t = {.pairs = pairs};
  DT_TRY(DT_NEW(t.scores, (size_t)pairs->count));
  enhancer_options options = {.inference.general_path = hw->asked.general_path};
  dt_status status = enhancer_run(m, hw->device, options, &io, &t, 0, pairs->count);
  speech_scores sums = {0};
  int64_t with_stoi = 0;
  for (const speech_scores *one = t.scores; one < t.scores + pairs->count; one++) {
    sums.si_sdr += one->si_sdr;
    if (!isnan(one->stoi)) sums.stoi += one->stoi, with_stoi++;
  }
  *means =
      (speech_scores){with_stoi ? sums.stoi / (double)with_stoi : NAN, sums.si_sdr / (double)pairs->count};
  free(t.scores);
  return status;
}
