/* Pairs come in batches, which all threads read and score, and one thread enhances. */
#include "src/train/loop/speech_scores.h"

#include "base/integer.h"
#include "base/parallel.h"
#include "src/audio/score.h"
#include "src/data/mixtures/recordings.h"
#include "src/enhance/enhancer.h"

enum { BATCH_PAIRS = 32 };

typedef struct {
  waveform clean, noisy, enhanced;
  speech_scores scores;
} trial;

typedef struct {
  const recordings *pairs;
  int64_t first;
  trial trials[BATCH_PAIRS];
} batch;

static dt_status load_pair(void *context, int64_t index, int worker) {
  (void)worker;
  batch *b = context;
  const recording *pair = &b->pairs->items[b->first + index];
  DT_TRY(recordings_load(b->pairs, pair, pair->file, &b->trials[index].clean));
  return recordings_load(b->pairs, pair, pair->noisy, &b->trials[index].noisy);
}

static dt_status enhance(enhancer *filter, trial *t) {
  enhancer_channel channel;
  dt_status status;
  int rate = filter->net.model->audio.rate;
  t->enhanced.count = 0;
  DT_TRY_GOTO(enhancer_start(filter, &channel));
  DT_TRY_GOTO(waveform_resample(&t->noisy, rate, rate, &channel.input));
  DT_TRY_GOTO(enhancer_advance(filter, &channel, true, &t->enhanced));
  t->enhanced.count = t->clean.count;
done:
  waveform_free(&channel.input);
  return status;
}

static dt_status score_pair(void *context, int64_t index, int worker) {
  (void)worker;
  batch *b = context;
  trial *t = &b->trials[index];
  t->scores.si_sdr = score_si_sdr(t->clean.samples, t->enhanced.samples, t->clean.count);
  return score_stoi(&t->clean, &t->enhanced, b->pairs->rate, &t->scores.stoi, NULL);
}

dt_status speech_scores_measure(const model *m, const hardware *hw, const recordings *pairs,
                                speech_scores *means) {
  batch b = {.pairs = pairs};
  speech_scores sums = {0};
  int64_t with_stoi = 0;
  enhancer filter;
  dt_status status;
  DT_TRY_GOTO(
      enhancer_open(m, hw->device, (inference_options){.general_path = hw->asked.general_path}, &filter));
  for (; b.first < pairs->count; b.first += BATCH_PAIRS) {
    int64_t count = min64(BATCH_PAIRS, pairs->count - b.first);
    DT_TRY_GOTO(parallel_run(hw->threads, count, load_pair, &b));
    for (trial *t = b.trials; t < b.trials + count; t++) DT_TRY_GOTO(enhance(&filter, t));
    DT_TRY_GOTO(parallel_run(hw->threads, count, score_pair, &b));
    for (const trial *t = b.trials; t < b.trials + count; t++) {
      sums.si_sdr += t->scores.si_sdr;
      if (!isnan(t->scores.stoi)) sums.stoi += t->scores.stoi, with_stoi++;
    }
  }
  *means =
      (speech_scores){with_stoi ? sums.stoi / (double)with_stoi : NAN, sums.si_sdr / (double)pairs->count};
done:
  enhancer_close(&filter);
  for (trial *t = b.trials; t < b.trials + BATCH_PAIRS; t++) {
    waveform_free(&t->clean);
    waveform_free(&t->noisy);
    waveform_free(&t->enhanced);
  }
  return status;
}
