#include "src/data/mixtures/recordings.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "src/formats/media/sound.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const double shortest_seconds = 0.1;
static const double silent_power = 1e-8; /* -80 dB of full scale: dither alone is below it */

typedef struct {
  recordings *all;
  char **faults; /* for each item, why it is left out, or NULL */
} survey;

/* The power about the mean: a constant offset makes no sound. */
static double audible_power(const waveform *wave) {
  double sum = 0;
  for (int64_t i = 0; i < wave->count; i++) sum += wave->samples[i];
  double mean = sum / (double)wave->count;
  return waveform_power(wave->samples, wave->count) - mean * mean;
}

static dt_status load_usable(const recordings *all, const char *path, waveform *wave, uint64_t *hash) {
  int rate = all->rate;
  DT_TRY(waveform_load(path, all->flags, &rate, wave, hash));
  if ((double)wave->count < shortest_seconds * rate)
    return DT_FAIL(DT_BAD_INPUT, "%s is too short: under %g s.", path, shortest_seconds);
  return audible_power(wave) < silent_power ? DT_FAIL(DT_BAD_INPUT, "%s is silent.", path) : DT_OK;
}

static dt_status measure(const recordings *all, recording *item, waveform *clean, waveform *noisy) {
  DT_TRY(load_usable(all, item->file->path, clean, &item->hash));
  item->samples = clean->count;
  item->power = waveform_power(clean->samples, clean->count);
  if (!all->noisy_files.count) return DT_OK;

  item->noisy = folder_match(&all->noisy_files, item->file->name);
  if (!item->noisy)
    return DT_FAIL(DT_BAD_INPUT, "%s has no noisy recording of the same name.", item->file->path);
  DT_TRY(load_usable(all, item->noisy->path, noisy, &item->hash));
  if (!waveform_lengths_agree(noisy->count, clean->count, all->rate))
    return DT_FAIL(DT_BAD_INPUT, "%s lasts %.2f s but %s lasts %.2f s, so they are not a pair.",
                   item->file->path, (double)clean->count / all->rate, item->noisy->path,
                   (double)noisy->count / all->rate);
  if (noisy->count < item->samples) item->samples = noisy->count;
  item->alignment = alignment_measure(clean, noisy, all->rate);
  return DT_OK;
}

static dt_status survey_one(void *context, int64_t index, int worker) {
  (void)worker;
  const survey *s = context;
  recording *item = &s->all->items[index];
  item->file = &s->all->files.entries[index];
  waveform clean = {0}, noisy = {0};
  dt_status status = measure(s->all, item, &clean, &noisy);
  waveform_free(&clean);
  waveform_free(&noisy);
  if (status != DT_BAD_INPUT) return status;
  size_t bytes = strlen(error_message()) + 1;
  DT_TRY(DT_NEW(s->faults[index], bytes));
  memcpy(s->faults[index], error_message(), bytes);
  return DT_OK;
}

/* Closes the gaps that faulty items leave, and tells the user. */
static void keep_usable(const survey *s, const char *key) {
  recordings *all = s->all;
  int64_t samples = 0, left_out = all->files.unreadable + all->noisy_files.unreadable;
  for (int64_t i = 0; i < all->files.count; i++) {
    if (s->faults[i]) {
      log_warning("left out: %s", s->faults[i]);
      left_out++;
      continue;
    }
    samples += all->items[i].samples;
    all->hash = XXH3_64bits_withSeed(&all->items[i].hash, sizeof all->hash, all->hash);
    all->items[all->count++] = all->items[i];
  }
  for (int64_t i = 0; i < all->noisy_files.count; i++) {
    const folder_entry *noisy = &all->noisy_files.entries[i];
    if (folder_match(&all->files, noisy->name)) continue;
    log_warning("left out: %s has no clean recording of the same name.", noisy->path);
    left_out++;
  }
  log_info("%s: %lld %s%s, %.1f minutes; %lld left out", key, (long long)all->count,
           all->noisy_files.count ? "pair" : "recording", all->count == 1 ? "" : "s",
           (double)samples / all->rate / 60, (long long)left_out);
}

/* A single pair may look swapped or unrelated by chance, so those take a majority. */
static void warn_of_misfits(const recordings *all, const char *clean_path, const char *noisy_path) {
  alignment_tally tally = {0};
  for (const recording *item = all->items; item < all->items + all->count; item++)
    alignment_add(&tally, item->alignment, item->noisy->path, all->rate);
  alignment_warn(&tally);
  if (2 * tally.cleaner > tally.pairs)
    log_warning("in %lld of %lld pairs the clean recording has more noise than the noisy one, so the folders "
                "look swapped. If so, start again with clean=%s noisy=%s.",
                (long long)tally.cleaner, (long long)tally.pairs, noisy_path, clean_path);
  if (2 * tally.unrelated > tally.pairs)
    log_warning("in %lld of %lld pairs the clean recording cannot be found in the noisy one at any lag up to "
                "0.1 s. Check that %s and %s hold the same takes, aligned to the sample.",
                (long long)tally.unrelated, (long long)tally.pairs, clean_path, noisy_path);
}

dt_status recordings_survey(const char *key, const char *path, const char *noisy_path, int rate,
                            unsigned flags, int threads, recordings *out) {
  *out = (recordings){.rate = rate, .flags = flags};
  DT_TRY(folder_search(path, &out->files));
  if (noisy_path) DT_TRY(folder_search(noisy_path, &out->noisy_files));
  DT_TRY(DT_NEW(out->items, (size_t)out->files.count));
  survey s = {.all = out};
  DT_TRY(DT_NEW(s.faults, (size_t)out->files.count));
  dt_status status = parallel_run(threads, out->files.count, survey_one, &s);
  if (status == DT_OK) keep_usable(&s, key);
  for (int64_t i = 0; i < out->files.count; i++) free(s.faults[i]);
  free((void *)s.faults);
  DT_TRY(status);
  if (noisy_path) warn_of_misfits(out, path, noisy_path);
  if (out->count) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s=%s holds no usable %s. See the warnings above, or give another folder.",
                 key, path, noisy_path ? "pair" : "recording");
}

dt_status recordings_load(const recordings *all, const recording *item, const folder_entry *file,
                          waveform *wave) {
  int rate = all->rate;
  wave->count = 0;
  DT_TRY(waveform_load(file->path, all->flags | SOUND_QUIET, &rate, wave, NULL));
  if (wave->count < item->samples)
    return DT_FAIL(DT_BAD_INPUT, "%s changed while it was being read. Run the command again.", file->path);
  wave->count = item->samples;
  return DT_OK;
}

void recordings_free(recordings *all) {
  folder_free(&all->files);
  folder_free(&all->noisy_files);
  free(all->items);
  *all = (recordings){0};
}
