#include "src/data/recordings.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"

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

static dt_status measure(const char *path, int rate, recording *item) {
  waveform wave = {0};
  dt_status status;
  DT_TRY_GOTO(waveform_load(path, &rate, &wave, &item->hash));
  item->samples = wave.count;
  item->power = waveform_power(wave.samples, wave.count);
  if ((double)wave.count < shortest_seconds * rate)
    status = DT_FAIL(DT_BAD_INPUT, "%s is too short: under %g s.", path, shortest_seconds);
  else if (audible_power(&wave) < silent_power)
    status = DT_FAIL(DT_BAD_INPUT, "%s is silent.", path);
done:
  waveform_free(&wave);
  return status;
}

static dt_status measure_partner(const recordings *all, recording *item) {
  item->noisy = folder_match(&all->noisy_files, item->file->name);
  if (!item->noisy)
    return DT_FAIL(DT_BAD_INPUT, "%s has no noisy recording of the same name.", item->file->path);
  recording noisy = {.hash = item->hash};
  DT_TRY(measure(item->noisy->path, all->rate, &noisy));
  if (!waveform_lengths_agree(noisy.samples, item->samples, all->rate))
    return DT_FAIL(DT_BAD_INPUT, "%s lasts %.2f s but %s lasts %.2f s, so they are not a pair.",
                   item->file->path, (double)item->samples / all->rate, item->noisy->path,
                   (double)noisy.samples / all->rate);
  if (noisy.samples < item->samples) item->samples = noisy.samples;
  item->hash = noisy.hash;
  return DT_OK;
}

static dt_status survey_one(void *context, int64_t index, int worker) {
  (void)worker;
  const survey *s = context;
  recording *item = &s->all->items[index];
  item->file = &s->all->files.entries[index];
  dt_status status = measure(item->file->path, s->all->rate, item);
  if (status == DT_OK && s->all->noisy_files.count) status = measure_partner(s->all, item);
  if (status != DT_BAD_INPUT) return status;
  size_t bytes = strlen(error_message()) + 1;
  DT_TRY(DT_NEW(s->faults[index], bytes));
  memcpy(s->faults[index], error_message(), bytes);
  return DT_OK;
}

/* Closes the gaps that faulty items leave, and tells the user. */
static void keep_usable(const survey *s, const char *key) {
  recordings *all = s->all;
  int64_t samples = 0, left_out = 0;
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

dt_status recordings_survey(const char *key, const char *path, const char *noisy_path, int rate, int threads,
                            recordings *out) {
  *out = (recordings){.rate = rate};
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
  if (out->count) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s=%s holds no usable %s. See the warnings above, or give another folder.",
                 key, path, noisy_path ? "pair" : "recording");
}

dt_status recordings_load(const recordings *all, const recording *item, const folder_entry *file,
                          waveform *wave) {
  int rate = all->rate;
  wave->count = 0;
  DT_TRY(waveform_load(file->path, &rate, wave, NULL));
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
