#include "src/audio/alignment.h"

#include "base/integer.h"
#include "base/log.h"
#include "src/audio/stft.h"

#include <cblas.h>
#include <math.h>

/* Shares of the test's energy that the clean recording explains: squared correlations. */
static const double related_share = 0.05; /* speech at an SNR of -13 dB */
static const double lag_margin = 0.04;    /* by which another lag must beat 0 */

static double dot(const float *a, const float *b, int64_t count) {
  return cblas_sdot((int)count, a, 1, b, 1);
}

static int64_t loudest_start(const float *samples, int64_t first, int64_t last, int64_t length) {
  int64_t best = first;
  double most = 0;
  for (int64_t at = first; at <= last; at += length / 4 + 1) {
    double energy = dot(samples + at, samples + at, length);
    if (energy > most) most = energy, best = at;
  }
  return best;
}

/* Noise only adds energy, so with test = gain * clean + noise hardly any frame of the test is 6 dB below
 * gain * clean. With the two swapped, every pause is. */
static bool is_cleaner(const float *clean, const float *test, int64_t count, int64_t frame, double gain) {
  int64_t frames = count / frame, below = 0;
  for (int64_t at = 0; at < frames * frame; at += frame)
    below += 4 * dot(test + at, test + at, frame) < gain * gain * dot(clean + at, clean + at, frame);
  return 20 * below > frames;
}

alignment alignment_measure(const waveform *clean, const waveform *test, int rate) {
  int64_t count = min64(clean->count, test->count), reach = min64(rate / 10, count / 4);
  int64_t length = min64(rate, count - 2 * reach);
  int64_t start = loudest_start(clean->samples, reach, count - reach - length, length), lag = 0;
  const float *x = clean->samples + start, *y = test->samples + start;
  double clean_energy = dot(x, x, length), test_energy = waveform_power(y - reach, length) * (double)length;
  double best = 0, best_product = 0, in_step = 0;
  for (int64_t shift = -reach; shift <= reach; shift++) {
    if (shift > -reach) /* the window slides on by a sample */
      test_energy +=
          (double)y[shift + length - 1] * y[shift + length - 1] - (double)y[shift - 1] * y[shift - 1];
    double product = dot(x, y + shift, length), energies = clean_energy * test_energy;
    double share = energies > 0 ? product * product / energies : 0;
    if (shift == 0) in_step = share;
    if (share > best) best = share, best_product = product, lag = shift;
  }
  if (best < related_share) return (alignment){.unrelated = true};
  if (best - in_step < lag_margin) lag = 0, best_product = dot(x, y, length);
  return (alignment){.lag = lag,
                     .inverted = best_product < 0,
                     .cleaner =
                         is_cleaner(clean->samples + reach, test->samples + reach + lag, count - 2 * reach,
                                    2 * (int64_t)stft_hop(rate), best_product / clean_energy)};
}

void alignment_add(alignment_tally *tally, alignment pair, const char *test_path, int rate) {
  tally->pairs++;
  tally->unrelated += pair.unrelated;
  tally->cleaner += pair.cleaner;
  if (pair.inverted && !tally->inverted++) tally->inverted_path = test_path;
  if (pair.lag && !tally->lagging++) {
    tally->lagging_path = test_path;
    tally->lag_seconds = (double)pair.lag / rate;
  }
}

void alignment_warn(const alignment_tally *tally) {
  if (tally->lagging)
    log_warning("%lld of %lld pairs are out of step: %s has a lag of %.2f ms, so it is %s than its clean "
                "recording. Align them to the sample.",
                (long long)tally->lagging, (long long)tally->pairs, tally->lagging_path,
                1000 * tally->lag_seconds, tally->lag_seconds > 0 ? "later" : "earlier");
  if (tally->inverted)
    log_warning("%lld of %lld pairs have opposite polarity: %s has the sign of its clean recording inverted. "
                "Multiply one side by -1.",
                (long long)tally->inverted, (long long)tally->pairs, tally->inverted_path);
}
