/* Frame t is hops t and t + 1. The net sees just the frames that training would have made of the recording,
 * which are those that need no padding. A frame that hangs over either end, as frame -1 does, takes the gains
 * of the nearest of them. */
#include "src/enhance/channel.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
  HEAD = NOISE_ESTIMATE_FRAMES, /* `features` starts with so many of the recording's first frames */
  OVERHANG = 2,                 /* the most frames that follow the last whole one */
};

dt_status channel_create(const model *m, int most_frames, channel *self) {
  int estimate = m->rule.noise_estimate ? HEAD - 1 : 0;
  *self = (channel){.model = m,
                    .most_frames = most_frames,
                    .behind = (int)max64(m->rule.offset, estimate),
                    .ahead = (int)max64(m->rule.context - 1 - m->rule.offset, estimate)};
  DT_TRY(stft_create(m->audio.rate, &self->transform));
  size_t hop = (size_t)self->transform.hop, bins = (size_t)self->transform.bins, most = (size_t)most_frames;
  size_t analysed = (size_t)self->behind + most + (size_t)self->ahead;
  self->capacity = (int64_t)((analysed + 2) * hop);
  DT_TRY(DT_NEW(self->samples, (size_t)self->capacity + OVERHANG * hop));
  DT_TRY(DT_NEW(self->spectra, analysed * bins));
  DT_TRY(DT_NEW(self->features, (HEAD + analysed) * bins));
  if (m->input_norm.precise_mean) DT_TRY(DT_NEW(self->normalised, (HEAD + analysed) * bins));
  DT_TRY(DT_NEW(self->piece.rows, most));
  DT_TRY(DT_NEW(self->piece.outputs, most * bins));
  self->piece.frames = self->normalised ? self->normalised : self->features;
  channel_restart(self);
  return DT_OK;
}

void channel_free(channel *self) {
  stft_free(&self->transform);
  free(self->samples);
  free(self->spectra);
  free(self->features);
  free(self->normalised);
  free(self->piece.rows);
  free(self->piece.outputs);
  *self = (channel){0};
}

void channel_restart(channel *self) {
  self->next = self->total = 0;
  self->ended = self->is_done = false;
  self->held = (self->behind + 1) * (int64_t)self->transform.hop;
  memset(self->samples, 0, (size_t)self->held * sizeof(float));
}

int64_t channel_put(channel *self, const float *samples, int64_t count) {
  count = min64(count, channel_room(self));
  if (count) memcpy(self->samples + self->held, samples, (size_t)count * sizeof *samples);
  self->held += count;
  self->total += count;
  return count;
}

static const float *samples_of(const channel *self, int64_t frame) {
  return self->samples + (frame - self->next + self->behind + 1) * self->transform.hop;
}

/* A recording shorter than a frame has to make do with a padded one. */
static int64_t whole_frames(const channel *self) {
  return max64(stft_frames(&self->transform, self->total), self->total > 0);
}

/* The frames before the piece that were analysed with it. */
static int64_t frames_behind(const channel *self) { return min64(self->behind, self->next); }

/* ---- From samples to the net's inputs ---- */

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

/* A sequence may not look for that one. Its silent frames show the training data's mean. */
static void cover_silence_causally(const model *m, float *features, int64_t frames) {
  const norm *n = &m->input_norm;
  for (int64_t t = 0; t < frames; t++, features += m->frame.width) {
    if (!is_silent(features, m->frame.width)) continue;
    for (int k = 0; k < m->frame.width; k++)
      features[k] = (float)((n->precise_mean ? n->precise_mean[k]
                             : n->mean       ? n->mean[k]
                                             : 0) /
                            m->input_scale);
  }
}

/* Keeps the first frames for the noise estimate. While those are silent, it waits for the first sound. */
static void keep_head(channel *self, int64_t frames) {
  int64_t bins = self->transform.bins;
  if (self->next > 0 && !is_silent(self->features, bins)) return;
  for (int64_t t = 0; t < HEAD; t++)
    memcpy(self->features + t * bins,
           self->features + (HEAD + (self->next > 0 ? 0 : min64(t, frames - 1))) * bins,
           (size_t)bins * sizeof(float));
}

/* The part of the normalisation that a plan leaves to the host. */
static dt_status normalise(channel *self) {
  const model *m = self->model;
  size_t bins = (size_t)self->transform.bins;
  for (size_t at = 0; at < (size_t)self->piece.frame_count * bins; at += bins) {
    double frame[MIX_MAX_BINS] = {0};
    for (size_t k = 0; k < bins; k++) frame[k] = self->features[at + k];
    size_t good = norm_apply_precisely(&m->input_norm, m->input_scale, frame, 1, self->normalised + at);
    if (good < bins)
      return DT_FAIL(DT_BAD_INPUT, "the input %g is too far from the model's training data. Check the model.",
                     frame[good]);
  }
  return DT_OK;
}

static void describe_rows(channel *self) {
  channel_piece *piece = &self->piece;
  int32_t first = HEAD + (int32_t)frames_behind(self), high = (int32_t)piece->frame_count - 1;
  /* Once frame 0 is out of reach no window is clamped below, and `low` serves only the noise estimate. In a
   * sequence it tells whether the row starts one. */
  int32_t low = self->next <= self->behind ? HEAD : 0;
  piece->row_count = self->model->rule.frames ? 1 : piece->count;
  for (int32_t i = 0; i < piece->row_count; i++)
    piece->rows[i] =
        (row_descriptor){.first = first + i - self->model->rule.offset, .low = low, .high = high};
}

dt_status channel_analyse(channel *self) {
  channel_piece *piece = &self->piece;
  int64_t bins = self->transform.bins, left = whole_frames(self) - self->next, behind = frames_behind(self);
  memset(self->samples + self->held, 0, OVERHANG * (size_t)self->transform.hop * sizeof(float));
  piece->count = min64(self->most_frames, left);
  piece->spectra = self->spectra + behind * bins;
  piece->row_count = 0;
  if (piece->count == 0) return DT_OK;

  int64_t frames = behind + min64(piece->count + self->ahead, left);
  float *features = self->features + HEAD * bins;
  stft_analyse(&self->transform, samples_of(self, self->next - behind), frames, self->spectra);
  for (int64_t i = 0; i < frames * bins; i++) features[i] = phasor_log_power(self->spectra[i]);
  if (self->model->rule.frames)
    cover_silence_causally(self->model, features, frames);
  else
    cover_silence(features, frames, bins);
  keep_head(self, frames);
  piece->frame_count = HEAD + frames;
  describe_rows(self);
  return self->normalised ? normalise(self) : DT_OK;
}

/* ---- From its outputs to samples ---- */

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

/* Sets `gains` for a frame of the piece. */
static void find_gains(channel *self, int64_t t) {
  int bins = self->transform.bins;
  const float *features = self->features + (HEAD + frames_behind(self) + t) * bins;
  for (int k = 0; k < bins; k++)
    self->gains[k] =
        fmaxf(cell_gain(self->model, k, features[k], self->piece.outputs[t * bins + k]), self->least_gain);
}

/* Applies `gains`, up to `most`, and adds the frame to the last one's. That completes overlap's first hop. */
static void add_frame(channel *self, phasor *spectrum, float most) {
  int hop = self->transform.hop;
  for (int k = 0; k < self->transform.bins; k++) {
    float gain = self->gains[k] < most ? self->gains[k] : most;
    spectrum[k] = (phasor){gain * spectrum[k].real, gain * spectrum[k].imaginary};
  }
  memcpy(self->overlap, self->overlap + hop, (size_t)hop * sizeof(float));
  memset(self->overlap + hop, 0, (size_t)hop * sizeof(float));
  stft_synthesise(&self->transform, spectrum, 1, self->overlap);
}

/* A frame that borrows a quieter one's gains must not be raised by them. */
static void add_overhanging_frame(channel *self, int64_t frame) {
  phasor spectrum[MIX_MAX_BINS];
  stft_analyse(&self->transform, samples_of(self, frame), 1, spectrum);
  add_frame(self, spectrum, 1);
}

int64_t channel_synthesise(channel *self, float *output) {
  int64_t hop = self->transform.hop, count = self->piece.count;
  self->is_done = self->ended && self->next + count == whole_frames(self);
  int64_t samples = self->is_done ? self->total - self->next * hop : count * hop;
  for (int64_t t = 0; t * hop < samples; t++) {
    if (t < count) {
      find_gains(self, t);
      if (self->next + t == 0) add_overhanging_frame(self, -1);
      add_frame(self, self->piece.spectra + t * self->transform.bins, INFINITY);
    } else {
      add_overhanging_frame(self, self->next + t);
    }
    memcpy(output + t * hop, self->overlap, (size_t)min64(hop, samples - t * hop) * sizeof *output);
  }
  self->next += count;
  self->held -= count * hop;
  memmove(self->samples, self->samples + count * hop, (size_t)self->held * sizeof(float));
  return samples;
}
