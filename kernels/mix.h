/* Mixing speech and noise into features and targets. The short-time Fourier transform is linear, so stored
 * complex spectra add as their waveforms would, and no mixture is ever transformed.
 *
 * The inline functions state the arithmetic of one cell, a bin of a frame, for both backends. */
#pragma once

#include "kernels/loss.h"

#include <stdbool.h>
#include <stdint.h>

enum {
  MIX_MAX_BINS = 257,
  MIX_MAX_VOICES = 4, /* the speech, then the noises */
  MIX_KNOTS = 9,
};

#define MIX_LOG_FLOOR (-50.0f) /* the least value of a feature */

typedef struct {
  float real, imaginary;
} phasor;

/* One recording as it is heard in a mixture. */
typedef struct {
  int64_t first;  /* its first frame in the job's spectra */
  int32_t frames; /* its length: it loops */
  int32_t start;  /* the frame that is heard first */
  float power;    /* it is scaled to this mean power a cell, over the mixture; silence stays silent */
  float stretch;  /* bin k is taken from the place k * stretch, at most 2, so pitch is divided by this */
  float pace;     /* the stored frames that pass in one of the mixture's */
  float knots[MIX_KNOTS]; /* log gains, joined by lines, evenly spaced in the square root of frequency */
  float swell, swell_rate,
      swell_phase; /* frame t has the log gain swell * sin(swell_rate * t + swell_phase) */
} mix_voice;

typedef struct {
  int32_t first, frames; /* in the job's outputs */
  int32_t voice_count;
  mix_voice voices[MIX_MAX_VOICES];
} mixture;

typedef enum {
  MIX_MASK,       /* the ideal ratio mask */
  MIX_SPECTRUM,   /* the speech's features */
  MIX_COMPRESSED, /* the planes of LOSS_COMPRESSED */
} mix_target;

PORTABLE int mix_target_planes(mix_target target) { return target == MIX_COMPRESSED ? COMPRESSED_PLANES : 1; }

/* The arrays are device memory. */
typedef struct mix_job {
  const phasor *spectra; /* [frames][bins] */
  const mixture *mixtures;
  int count, bins; /* at least one mixture */
  mix_target target;
  float *features; /* [frames][bins]: the log power of speech and noise together */
  float *targets;  /* [frames][planes][bins] */
} mix_job;

PORTABLE float phasor_power(phasor z) { return z.real * z.real + z.imaginary * z.imaginary; }

PORTABLE phasor phasor_add(phasor a, phasor b) {
  phasor sum = {a.real + b.real, a.imaginary + b.imaginary};
  return sum;
}

/* The feature of a cell. */
PORTABLE float phasor_log_power(phasor z) {
  float value = logf(phasor_power(z));
  return value > MIX_LOG_FLOOR ? value : MIX_LOG_FLOOR;
}

/* How one bin of a voice is made of two neighbouring stored bins. */
typedef struct {
  int bin;
  float lower, upper; /* the weights of `bin` and `bin + 1` */
} mix_tap;

PORTABLE mix_tap mix_tap_of(const mix_voice *voice, int bin, int bins) {
  float top = (float)(bins - 1), knot_place = sqrtf((float)bin / top) * (MIX_KNOTS - 1);
  int knot = (int)fminf(knot_place, MIX_KNOTS - 2);
  float slope = voice->knots[knot + 1] - voice->knots[knot];
  float gain = expf(voice->knots[knot] + (knot_place - (float)knot) * slope);

  float place = top - fabsf(top - (float)bin * voice->stretch); /* folded back at the top bin */
  int below = (int)fminf(place, top - 1);
  float fraction = place - (float)below;
  /* A window that is centred in its frame turns the phase by half a circle from each bin to the next. The
   * signs take that turn out to interpolate, and put back the one of `bin`. */
  if ((below + bin) % 2) gain = -gain;
  mix_tap tap = {below, gain * (1 - fraction), -gain * fraction};
  return tap;
}

/* The stored frames that a voice has passed by frame `t` of its mixture. */
PORTABLE int mix_passed(const mix_voice *voice, int t) { return (int)(voice->pace * (float)t); }

/* The stored frame that a voice plays in frame `t` of its mixture. */
PORTABLE const phasor *mix_frame(const mix_job *job, const mix_voice *voice, int t) {
  return job->spectra + (voice->first + (voice->start + mix_passed(voice, t)) % voice->frames) * job->bins;
}

PORTABLE float mix_swell(const mix_voice *voice, int t) {
  return expf(voice->swell * sinf(voice->swell_rate * (float)t + voice->swell_phase));
}

PORTABLE phasor mix_cell(const phasor *frame, mix_tap tap, float gain) {
  phasor lower = frame[tap.bin], upper = frame[tap.bin + 1];
  phasor cell = {gain * (tap.lower * lower.real + tap.upper * upper.real),
                 gain * (tap.lower * lower.imaginary + tap.upper * upper.imaginary)};
  return cell;
}

/* The gain that brings a voice to its power, from its mean power a cell without one. Anything far below the
 * last bit of 24-bit audio counts as silence, which keeps the gain finite. */
PORTABLE float mix_gain(const mix_voice *voice, float measured) {
  return measured > 1e-12f ? sqrtf(voice->power) / sqrtf(measured) : 0;
}

/* The ideal ratio mask. */
PORTABLE float mix_mask(phasor speech, phasor noise) {
  float speech_power = phasor_power(speech), both = speech_power + phasor_power(noise);
  return both > 0 ? sqrtf(speech_power / both) : 0;
}

/* The reciprocal of the speech's RMS cell. A pause counts as 40 dB below the mixture, or it would outweigh
 * all other rows. */
PORTABLE float mix_unit(const mixture *m) {
  float all = 0;
  for (int v = 0; v < m->voice_count; v++) all += m->voices[v].power;
  return 1 / sqrtf(fmaxf(fmaxf(m->voices[0].power, 1e-4f * all), 1e-12f));
}

/* Writes one cell of the outputs. `unit` is its mixture's mix_unit. */
PORTABLE void mix_store(const mix_job *job, int64_t frame, int bin, phasor speech, phasor noise, float unit) {
  phasor noisy = phasor_add(speech, noise);
  int64_t bins = job->bins;
  float *target = job->targets + frame * mix_target_planes(job->target) * bins + bin;
  job->features[frame * bins + bin] = phasor_log_power(noisy);
  switch (job->target) {
  case MIX_MASK: *target = mix_mask(speech, noise); break;
  case MIX_SPECTRUM: *target = phasor_log_power(speech); break;
  case MIX_COMPRESSED: {
    float noisy_size = sqrtf(phasor_power(noisy)), speech_size = sqrtf(phasor_power(speech));
    float product = speech.real * noisy.real + speech.imaginary * noisy.imaginary,
          sizes = noisy_size * speech_size;
    target[COMPRESSED_NOISY * bins] = unit * noisy_size;
    target[COMPRESSED_CLEAN * bins] = unit * speech_size;
    target[COMPRESSED_COSINE * bins] = sizes > 0 ? product / sizes : 1;
    break;
  }
  }
}
