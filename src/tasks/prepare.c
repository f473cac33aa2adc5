/* Mixing is done on the waveforms here, and the pfiles are made of the samples as they are saved. */
#include "src/tasks/prepare.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/tree.h"
#include "src/audio/stft.h"
#include "src/data/mixtures/conditions.h"
#include "src/data/mixtures/recordings.h"
#include "src/formats/media/sound.h"
#include "src/formats/model/norm.h"
#include "src/formats/tables/table_writer.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
  NOISY_PFILE,
  CLEAN_PFILE,
  MASK_PFILE,
  PFILES,
  NORM_FILE = PFILES,
  LIST_FILE,
  CLEAN_FOLDER,
  NOISY_FOLDER,
  OUTPUTS
};

static const char *const output_names[OUTPUTS] = {"noisy.pfile",    "clean.pfile", "mask.pfile", "noisy.norm",
                                                  "mixtures.jsonl", "clean",       "noisy"};

typedef struct {
  const prepare_options *options;
  recordings speech, noise;
  stft transform;

  /* Of the set in hand. */
  number_span snr;
  char *folder, *paths[OUTPUTS];
  table_writer *pfiles[PFILES];
  norm_sums sums;
  file_writer list;
  waveform clean, noisy, whole_noise; /* of the mixture in hand */
} preparation;

typedef struct {
  const recording *speech, *noise;
  int64_t offset; /* the first sample of the noise */
  double snr;     /* a ratio of powers */
} ingredients;

/* ---- One mixture ---- */

/* Puts the noise, looped from its offset, in p->noisy. An offset in a silence moves on to the next sound. */
static dt_status loop_noise(preparation *p, ingredients *made) {
  const waveform *noise = &p->whole_noise;
  DT_TRY(recordings_load(&p->noise, made->noise, made->noise->file, &p->whole_noise));
  for (int64_t tried = 0; tried < noise->count && noise->samples[made->offset] == 0; tried++)
    made->offset = (made->offset + 1) % noise->count;
  p->noisy.count = 0;
  DT_TRY(waveform_extend(&p->noisy, p->clean.count));
  for (int64_t i = 0; i < p->noisy.count; i++)
    p->noisy.samples[i] = noise->samples[(made->offset + i) % noise->count];
  return DT_OK;
}

/* Brings the speech to `level`, or to less if either waveform would clip, and adds it to the noise. */
static void add_speech(preparation *p, const ingredients *made, double level) {
  float *clean = p->clean.samples, *noisy = p->noisy.samples, peak = 0;
  int64_t count = p->clean.count;
  float noise_gain = (float)sqrt(made->speech->power / made->snr / waveform_power(noisy, count));
  for (int64_t i = 0; i < count; i++) {
    noisy[i] = clean[i] + noise_gain * noisy[i];
    peak = fmaxf(peak, fmaxf(fabsf(noisy[i]), fabsf(clean[i])));
  }
  float gain = (float)fmin(sqrt(level / made->speech->power), 0.99 / peak);
  for (int64_t i = 0; i < count; i++) {
    clean[i] *= gain;
    noisy[i] *= gain;
  }
}

static dt_status save_audio(const char *root, const char *name, int rate, waveform *wave) {
  SF_INFO like = {.samplerate = rate, .channels = 1, .format = SF_FORMAT_WAV | SF_FORMAT_PCM_16};
  sound_writer writer;
  char *path = NULL;
  dt_status status;
  DT_TRY_GOTO(file_join(root, name, &path));
  DT_TRY_GOTO(sound_create(path, NULL, &like, &writer));
  status = sound_finish(&writer, sound_write(&writer, wave->samples, wave->count));
done:
  free(path);
  return status;
}

static dt_status save_frames(preparation *p, const phasor *clean, const phasor *noisy, int64_t frames) {
  int bins = p->transform.bins;
  for (int64_t t = 0; t < frames; t++, clean += bins, noisy += bins) {
    float rows[PFILES][MIX_MAX_BINS];
    for (int k = 0; k < bins; k++) {
      phasor noise = {noisy[k].real - clean[k].real, noisy[k].imaginary - clean[k].imaginary};
      rows[NOISY_PFILE][k] = phasor_log_power(noisy[k]);
      rows[CLEAN_PFILE][k] = phasor_log_power(clean[k]);
      rows[MASK_PFILE][k] = mix_mask(clean[k], noise);
    }
    norm_sums_add(&p->sums, rows[NOISY_PFILE], 1);
    for (int i = 0; i < PFILES; i++) DT_TRY(table_append(p->pfiles[i], rows[i], 1));
  }
  for (int i = 0; i < PFILES; i++) DT_TRY(table_end_sentence(p->pfiles[i]));
  return DT_OK;
}

static dt_status save_sentence(preparation *p) {
  int64_t frames = stft_frames(&p->transform, p->clean.count), cells = frames * p->transform.bins;
  phasor *spectra;
  DT_TRY(DT_NEW(spectra, 2 * (size_t)cells));
  stft_analyse(&p->transform, p->clean.samples, frames, spectra);
  stft_analyse(&p->transform, p->noisy.samples, frames, spectra + cells);
  dt_status status = save_frames(p, spectra, spectra + cells, frames);
  free(spectra);
  return status;
}

static void list_mixture(preparation *p, const char *name, const ingredients *made) {
  /* A name that is not UTF-8 becomes null. */
  json_t *line =
      json_pack("{s:o?, s:o?, s:o?, s:I, s:f}", "name", json_string(name), "clean",
                json_string(made->speech->file->name), "noise", json_string(made->noise->file->name),
                "offset", (json_int_t)made->offset, "snr", 10 * log10(made->snr));
  json_dumpf(line, p->list.stream, JSON_REAL_PRECISION(6));
  fputc('\n', p->list.stream);
  json_decref(line);
}

enum { NAME_BYTES = 240 };

/* Sentence numbers lead the names, which keeps them apart and sorts the files as the pfiles have them. */
static const char *name_mixture(const preparation *p, int64_t sentence, char name[NAME_BYTES]) {
  const char *source = basename(p->speech.items[sentence / p->options->mixtures].file->name);
  snprintf(name, NAME_BYTES, "%06lld-%.*s.wav", (long long)sentence,
           (int)fmin((double)folder_stem_length(source), 200), source);
  return name;
}

static dt_status make_mixture(preparation *p, int64_t sentence) {
  const prepare_options *s = p->options;
  draws random = draws_start(s->seed, DRAWS_MIXTURE, 0, sentence);
  ingredients made = {.speech = &p->speech.items[sentence / s->mixtures]};
  made.noise = &p->noise.items[draw_below(&random, p->noise.count)];
  made.offset = draw_below(&random, made.noise->samples);
  made.snr = conditions_draw_snr(&random, p->snr);
  DT_TRY(recordings_load(&p->speech, made.speech, made.speech->file, &p->clean));
  DT_TRY(loop_noise(p, &made));
  add_speech(p, &made, conditions_draw_level(&random));

  char name[NAME_BYTES];
  name_mixture(p, sentence, name);
  DT_TRY(save_audio(p->paths[CLEAN_FOLDER], name, s->rate, &p->clean));
  DT_TRY(save_audio(p->paths[NOISY_FOLDER], name, s->rate, &p->noisy));
  list_mixture(p, name, &made);
  return save_sentence(p);
}

/* ---- Whole sets ---- */

static bool overlap(const char *a, const char *b) { return tree_holds(a, b) || tree_holds(b, a); }

static void forget_set(preparation *p) {
  free(p->folder);
  for (int i = 0; i < OUTPUTS; i++) free(p->paths[i]);
  p->folder = NULL;
  memset((void *)p->paths, 0, sizeof p->paths);
  norm_sums_free(&p->sums);
}

static dt_status take_set(preparation *p, int set) {
  const prepare_options *s = p->options;
  forget_set(p);
  p->snr = s->snr.spans[set];
  char name[64];
  int length = snprintf(name, sizeof name, "snr%.15g", p->snr.low);
  if (p->snr.high > p->snr.low) snprintf(name + length, sizeof name - (size_t)length, "to%.15g", p->snr.high);
  for (const number_span *earlier = s->snr.spans; earlier < s->snr.spans + set; earlier++)
    if (earlier->low == p->snr.low && earlier->high == p->snr.high)
      return DT_FAIL(DT_BAD_INPUT, "snr would write the folder %s twice. List each ratio once.", name);
  DT_TRY(file_join(s->out, s->snr.count > 1 ? name : "", &p->folder));
  for (int i = 0; i < OUTPUTS; i++) DT_TRY(file_join(p->folder, output_names[i], &p->paths[i]));
  return DT_OK;
}

static dt_status check_outputs(const preparation *p) {
  const prepare_options *s = p->options;
  for (int i = 0; i < OUTPUTS; i++) {
    if (i >= CLEAN_FOLDER && (overlap(p->paths[i], s->clean) || overlap(p->paths[i], s->noise)))
      return DT_FAIL(DT_BAD_INPUT, "%s would mix the results with the recordings. Give another `out`.",
                     p->paths[i]);
    if (file_exists(p->paths[i]) && !s->overwrite)
      return DT_FAIL(DT_BAD_INPUT, "%s exists. Give another `out`, or overwrite=true.", p->paths[i]);
  }
  return DT_OK;
}

static dt_status save_norm(const preparation *p) {
  norm statistics = {0};
  dt_status status = norm_from_sums(&p->sums, &statistics);
  if (status == DT_OK) status = norm_write(p->paths[NORM_FILE], &statistics);
  norm_free(&statistics);
  return status;
}

/* Removes a mixture of an earlier set. A file that is not named as one is the user's, and stays. */
static dt_status remove_if_stale(void *context, const FTSENT *file) {
  const preparation *p = context;
  size_t digits = strspn(file->fts_name, "0123456789");
  if (file->fts_level > 1 || digits < 6 || file->fts_name[digits] != '-' ||
      !file_has_suffix(file->fts_name, ".wav")) {
    if (sound_has_known_suffix(file->fts_name))
      log_warning("%s is not one of the mixtures, and not in the pfiles. Move it away.", file->fts_path);
    return DT_OK;
  }
  char name[NAME_BYTES];
  int64_t sentence = strtoll(file->fts_name, NULL, 10);
  if (sentence < p->speech.count * p->options->mixtures &&
      strcmp(name_mixture(p, sentence, name), file->fts_name) == 0)
    return DT_OK;
  if (remove(file->fts_path) == 0) return DT_OK;
  return DT_FAIL(DT_FAILED, "cannot remove %s, which is of an earlier set: %s. Remove it by hand.",
                 file->fts_path, strerror(errno));
}

static dt_status write_set(preparation *p) {
  int bins = p->transform.bins;
  table_layout layout = {&pfile_format,
                         .row = {.rank = 1, .dims = {bins}, .width = bins, .kind = ELEMENT_REAL}};
  int64_t sentences = p->speech.count * p->options->mixtures;
  DT_TRY(norm_sums_create(bins, &p->sums));
  DT_TRY(file_make_folders(p->paths[CLEAN_FOLDER]));
  DT_TRY(file_make_folders(p->paths[NOISY_FOLDER]));
  DT_TRY(file_create(p->paths[LIST_FILE], &p->list));
  dt_status status;
  for (int i = 0; i < PFILES; i++) DT_TRY_GOTO(table_create(p->paths[i], &layout, &p->pfiles[i]));
  for (int64_t sentence = 0; sentence < sentences; sentence++) DT_TRY_GOTO(make_mixture(p, sentence));
  status = save_norm(p);
done:
  for (int i = 0; i < PFILES; i++) status = table_finish(p->pfiles[i], status);
  DT_TRY(file_finish(&p->list, status));
  log_info("wrote %s: %lld sentences, %lld frames of %d values", p->folder, (long long)sentences,
           (long long)p->sums.rows, bins);
  DT_TRY(tree_search(p->paths[CLEAN_FOLDER], remove_if_stale, p));
  return tree_search(p->paths[NOISY_FOLDER], remove_if_stale, p);
}

dt_status prepare_mixtures(const prepare_options *options, int threads) {
  preparation p = {.options = options};
  dt_status status;
  for (int set = 0; set < options->snr.count; set++) {
    DT_TRY_GOTO(take_set(&p, set));
    DT_TRY_GOTO(check_outputs(&p));
  }
  DT_TRY_GOTO(recordings_survey("clean", options->clean, NULL, options->rate, 0, threads, &p.speech));
  DT_TRY_GOTO(recordings_survey("noise", options->noise, NULL, options->rate, 0, threads, &p.noise));
  DT_TRY_GOTO(stft_create(options->rate, &p.transform));
  for (int set = 0; set < options->snr.count; set++) {
    DT_TRY_GOTO(take_set(&p, set));
    DT_TRY_GOTO(write_set(&p));
  }
done:
  forget_set(&p);
  recordings_free(&p.speech);
  recordings_free(&p.noise);
  stft_free(&p.transform);
  waveform_free(&p.clean);
  waveform_free(&p.noisy);
  waveform_free(&p.whole_noise);
  return status;
}
