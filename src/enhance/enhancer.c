/* The net sees just the frames that training would have made of the recording, which are those that need no
 * padding. A frame that hangs over either end takes the gains of the nearest of them. */
#include "src/enhance/enhancer.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
  BATCH_FRAMES = 1024,
  OVERHANG = 2, /* the most frames that follow the last whole one */
};

/* A spectrum taken for a mask is clipped to 1, and the input comes back. A mask taken for a spectrum is
 * silence. */
static void warn_of_unlikely_target(const model *m, bool is_stored, const char *path) {
  bool is_mask = m->audio.target == AUDIO_TARGET_MASK;
  if (is_mask == net_ends_in_sigmoid(&m->net) || (!is_mask && m->target_norm.mean)) return;
  const char *remedy = is_stored ? "give dtrain convert the model, a new name and" : "enhance with";
  if (is_mask)
    log_warning(
        "a mask needs a bounded last layer, but %s does not end in a sigmoid. If it gives a spectrum, "
        "%s target=spectrum.",
        path, remedy);
  else
    log_warning("%s ends in a sigmoid, which cannot give a spectrum. If it gives a mask, %s target=mask.",
                path, remedy);
}

dt_status enhancer_settle_model(model *m, model_audio asked, const char *path) {
  int width = m->frame.width, rate = width == stft_bins(8000) ? 8000 : 16000;
  if (m->classes || width != stft_bins(rate) || m->net.outputs != width)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s is not a speech model: it turns frames of %d values into %d %s. Enhancing needs 129 (8 kHz) "
        "or 257 (16 kHz) values on both sides.",
        path, width, m->net.outputs, m->classes ? "classes" : "values");
  if (asked.rate && asked.rate != rate)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s has %d values a frame, so it works at %d Hz. Leave out `rate`: audio at any rate is resampled.",
        path, width, rate);
  m->audio.rate = rate;
  bool is_stored = m->audio.target != AUDIO_TARGET_UNKNOWN;
  if (asked.target != AUDIO_TARGET_UNKNOWN) {
    if (is_stored && m->audio.target != asked.target)
      return DT_FAIL(DT_BAD_INPUT, "%s says that it gives a %s. Leave out `target`.", path,
                     asked.target == AUDIO_TARGET_MASK ? "spectrum" : "mask");
    m->audio.target = asked.target;
  }
  if (m->audio.target == AUDIO_TARGET_UNKNOWN)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s does not say whether it gives a mask or a spectrum. Add target=mask or target=spectrum.", path);
  warn_of_unlikely_target(m, is_stored, path);
  return DT_OK;
}

dt_status enhancer_open(const model *m, backend_device *device, inference_options options, enhancer *self) {
  *self = (enhancer){0};
  size_t bins = (size_t)m->frame.width, frames = (size_t)m->rule.context + BATCH_FRAMES + OVERHANG;
  DT_TRY(stft_create(m->audio.rate, &self->transform));
  DT_TRY(DT_NEW(self->spectra, frames * bins));
  DT_TRY(DT_NEW(self->features, (NOISE_ESTIMATE_FRAMES + frames) * bins));
  DT_TRY(DT_NEW(self->outputs, BATCH_FRAMES * bins));
  DT_TRY(DT_NEW(self->rows, BATCH_FRAMES));
  return inference_open(m, device, options, &self->net);
}

void enhancer_close(enhancer *self) {
  inference_close(&self->net);
  stft_free(&self->transform);
  free(self->spectra);
  free(self->features);
  free(self->outputs);
  free(self->rows);
}

dt_status enhancer_start(const enhancer *self, enhancer_channel *channel) {
  *channel = (enhancer_channel){.first_hop = -1, .next = -1};
  return waveform_extend(&channel->input, self->transform.hop);
}

/* Frames of a channel. self->spectra holds `first` onward, and self->features the channel's head and then
 * those. */
typedef struct {
  int64_t first, end;  /* those analysed: the ones to enhance, with their context */
  int64_t from, count; /* those to enhance */
  int64_t last_whole;  /* the last of them all that needs no padding */
} batch;

static int32_t feature_row(const batch *b, int64_t frame) {
  return (int32_t)(NOISE_ESTIMATE_FRAMES + frame - b->first);
}

static bool is_silent(const float *features, int64_t bins) {
  for (int64_t k = 0; k < bins; k++)
    if (features[k] > MIX_LOG_FLOOR) return false;
  return true;
}

/* Digital silence has features far below any that a net has met, and would mute the speech beside it. So a
 * silent frame shows the features of the nearest one that is not. Any gain leaves it silent. */
static void cover_silence(float *features, int64_t frames, int64_t bins) {
  for (int64_t start = 0, end = 0; start < frames; start = ++end) {
    while (end < frames && is_silent(features + end * bins, bins)) end++;
    if (end - start == frames) return;
    for (int64_t t = start; t < end; t++) {
      int64_t nearest = start > 0 && (end == frames || t - start < end - t) ? start - 1 : end;
      memcpy(features + t * bins, features + nearest * bins, (size_t)bins * sizeof *features);
    }
  }
}

static dt_status make_features(enhancer *self, enhancer_channel *channel, const batch *b) {
  int64_t bins = self->transform.bins;
  size_t head_bytes = NOISE_ESTIMATE_FRAMES * (size_t)bins * sizeof(float);
  stft_analyse(&self->transform, channel->input.samples, b->end - b->first, self->spectra);
  float *features = self->features + NOISE_ESTIMATE_FRAMES * bins;
  for (int64_t i = 0; i < (b->end - b->first) * bins; i++) features[i] = phasor_log_power(self->spectra[i]);
  cover_silence(features, b->end - b->first, bins);
  if (b->from < 0) memcpy(channel->head, self->features + feature_row(b, 0) * bins, head_bytes);
  memcpy(self->features, channel->head, head_bytes);
  return DT_OK;
}

static dt_status run_net(enhancer *self, const batch *b) {
  /* Once frame 0 is out of reach no window is clamped below, and `low` serves only the noise estimate. */
  int32_t low = b->first <= 0 ? feature_row(b, 0) : 0, high = feature_row(b, b->last_whole);
  for (int64_t i = 0; i < b->count; i++) {
    int32_t centre = feature_row(b, b->from + i < 0 ? 0 : min64(b->from + i, b->last_whole));
    self->rows[i] = (row_descriptor){centre - self->net.model->rule.offset, low, high, centre};
  }
  return inference_run(&self->net, self->features, feature_row(b, b->end), self->rows, b->count,
                       self->outputs);
}

/* What a cell is multiplied by, from its feature and the net's output for it. */
static float cell_gain(const model *m, int bin, float feature, float output) {
  if (m->audio.target == AUDIO_TARGET_MASK) return fminf(fmaxf(output, 0), 1);
  if (m->audio.variance_gain > 0 && m->target_norm.mean) {
    /* Equalisation lifts no cell above the noisy one: on a strong peak it would add many decibels. */
    const norm *units = &m->target_norm;
    float mean = units->precise_mean ? (float)units->precise_mean[bin] : units->mean[bin];
    output = fminf(mean + m->audio.variance_gain * (output - mean), fmaxf(output, feature));
  }
  const float loudest = 40; /* well above full scale, and far from overflow */
  return expf((fminf(output, loudest) - feature) / 2);
}

static void apply_gains(const enhancer *self, const batch *b, phasor *spectra) {
  int64_t bins = self->transform.bins;
  for (int64_t t = 0; t < b->count; t++) {
    const float *features = self->features + self->rows[t].target * bins, *outputs = self->outputs + t * bins;
    /* A frame that borrows a quieter one's gains must not be raised by them. */
    float most = self->rows[t].target == feature_row(b, b->from + t) ? INFINITY : 1;
    for (int k = 0; k < bins; k++) {
      phasor *cell = &spectra[t * bins + k];
      float gain = fminf(cell_gain(self->net.model, k, features[k], outputs[k]), most);
      *cell = (phasor){gain * cell->real, gain * cell->imaginary};
    }
  }
}

static dt_status resynthesise(const enhancer *self, enhancer_channel *channel, const batch *b,
                              const phasor *spectra, waveform *output) {
  int64_t hop = self->transform.hop, start = output->count;
  DT_TRY(waveform_extend(output, (b->count + 1) * hop));
  float *samples = output->samples + start;
  memcpy(samples, channel->overlap, (size_t)hop * sizeof *samples);
  stft_synthesise(&self->transform, spectra, b->count, samples);
  memcpy(channel->overlap, samples + b->count * hop, (size_t)hop * sizeof *samples);
  output->count -= hop;
  if (b->from < 0) { /* hop -1 was padding */
    output->count -= hop;
    memmove(samples, samples + hop, (size_t)(output->count - start) * sizeof *samples);
  }
  return DT_OK;
}

/* Enhances the next frames of those before `end`, and lets go of the input that no later frame needs. */
static dt_status enhance_batch(enhancer *self, enhancer_channel *channel, int64_t end, int64_t last_whole,
                               waveform *output) {
  const row_rule *rule = &self->net.model->rule;
  batch b = {
      .first = channel->first_hop, .from = channel->next, .count = min64(BATCH_FRAMES, end - channel->next)};
  b.end = min64(end, b.from + b.count + rule->context - 1 - rule->offset);
  b.last_whole = min64(last_whole, b.end - 1);
  DT_TRY(make_features(self, channel, &b));
  DT_TRY(run_net(self, &b));
  phasor *spectra = self->spectra + (b.from - b.first) * self->transform.bins;
  if (channel->plot) plot_add(channel->plot, PLOT_BEFORE, spectra, b.count);
  apply_gains(self, &b, spectra);
  if (channel->plot) plot_add(channel->plot, PLOT_AFTER, spectra, b.count);
  DT_TRY(resynthesise(self, channel, &b, spectra, output));

  channel->next += b.count;
  int64_t spent = channel->next - OVERHANG - rule->offset - channel->first_hop;
  if (spent <= 0) return DT_OK;
  waveform_drop(&channel->input, spent * self->transform.hop);
  channel->first_hop += spent;
  return DT_OK;
}

dt_status enhancer_advance(enhancer *self, enhancer_channel *channel, bool ended, waveform *output) {
  int64_t hop = self->transform.hop, samples = channel->first_hop * hop + channel->input.count;
  int64_t whole = stft_frames(&self->transform, samples);
  while (channel->next + BATCH_FRAMES + self->net.model->rule.context <= whole)
    DT_TRY(enhance_batch(self, channel, whole, whole - 1, output));
  if (!ended || samples == 0) return DT_OK;

  int64_t end = divide_up(samples, hop);
  DT_TRY(waveform_extend(&channel->input, (end + 1) * hop - samples));
  /* A recording shorter than a frame has to make do with a padded one. */
  while (channel->next < end) DT_TRY(enhance_batch(self, channel, end, whole > 0 ? whole - 1 : 0, output));
  return DT_OK;
}
