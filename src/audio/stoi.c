/* STOI: the mean correlation of the clean and the tested envelopes, in third-octave bands over 384 ms.
 * ESTOI correlates those segments' spectra instead, which also suits noise that fluctuates. */
#include "base/memory.h"
#include "src/audio/score.h"
#include "src/audio/stft.h"

#include <float.h>
#include <stdlib.h>

enum {
  RATE = 10000,
  HOP = 128,
  FRAME = 2 * HOP,
  POINTS = 512,
  BANDS = 15,
  LOWEST_CENTRE = 150, /* Hz */
  SEGMENT = 30,        /* frames */
};

/* One of the two signals, as it passes through the measure's stages. */
typedef struct {
  waveform whole, speech;
  float *envelopes; /* [BANDS][frames of speech] */
} side;

/* The published measure never uses a frame that ends on the last sample. */
static int64_t count_frames(const waveform *wave) {
  return wave->count > FRAME ? (wave->count - 1) / HOP - 1 : 0;
}

static double frame_energy(const float *samples, const double *window) {
  double sum = 0;
  for (int n = 0; n < FRAME; n++) sum += (samples[n] * window[n]) * (samples[n] * window[n]);
  return sum;
}

/* Joins the frames in which the clean signal is within 40 dB of its loudest. */
static dt_status remove_silence(const double *window, side sides[2]) {
  const float *clean = sides[0].whole.samples;
  int64_t frames = count_frames(&sides[0].whole);
  double loudest = 0;
  for (int64_t t = 0; t < frames; t++) loudest = fmax(loudest, frame_energy(clean + t * HOP, window));
  for (int64_t t = 0; t < frames; t++) {
    if (frame_energy(clean + t * HOP, window) <= 1e-4 * loudest) continue;
    for (side *s = sides; s < sides + 2; s++) {
      DT_TRY(waveform_extend(&s->speech, s->speech.count ? HOP : FRAME));
      float *end = s->speech.samples + s->speech.count - FRAME;
      for (int n = 0; n < FRAME; n++) end[n] += (float)window[n] * s->whole.samples[t * HOP + n];
    }
  }
  return DT_OK;
}

/* The first bin of a band. */
static int band_edge(int band) {
  return (int)lround(LOWEST_CENTRE * pow(2, (2 * band - 1) / 6.0) * POINTS / RATE);
}

static dt_status find_envelopes(const stft *transform, int64_t frames, side *s) {
  phasor *spectra;
  DT_TRY(DT_NEW(s->envelopes, (size_t)(BANDS * frames)));
  DT_TRY(DT_NEW(spectra, (size_t)(frames * transform->bins)));
  stft_analyse(transform, s->speech.samples, frames, spectra);
  for (int band = 0; band < BANDS; band++) {
    int low = band_edge(band), high = band_edge(band + 1);
    for (int64_t t = 0; t < frames; t++) {
      double power = 0;
      for (int k = low; k < high; k++) power += phasor_power(spectra[t * transform->bins + k]);
      s->envelopes[band * frames + t] = (float)sqrt(power);
    }
  }
  free(spectra);
  return DT_OK;
}

/* The tested envelope is scaled to the clean one's energy, and its distortion limited to 15 dB above it. */
static double correlate_segment(const float *clean, const float *test) {
  double scale = sqrt(waveform_power(clean, SEGMENT)) / (sqrt(waveform_power(test, SEGMENT)) + DBL_EPSILON);
  double ceiling = 1 + pow(10, 15 / 20.0), limited[SEGMENT], clean_mean = 0, test_mean = 0;
  for (int t = 0; t < SEGMENT; t++) {
    limited[t] = fmin(scale * test[t], ceiling * clean[t]);
    clean_mean += clean[t] / (double)SEGMENT;
    test_mean += limited[t] / SEGMENT;
  }
  double product = 0, clean_squares = 0, test_squares = 0;
  for (int t = 0; t < SEGMENT; t++) {
    double x = clean[t] - clean_mean, y = limited[t] - test_mean;
    product += x * y;
    clean_squares += x * x;
    test_squares += y * y;
  }
  return product / ((sqrt(clean_squares) + DBL_EPSILON) * (sqrt(test_squares) + DBL_EPSILON));
}

static double correlate(const float *clean, const float *test, int64_t frames) {
  int64_t segments = frames - SEGMENT + 1;
  double sum = 0;
  for (int64_t band = 0; band < BANDS; band++)
    for (int64_t at = band * frames; at < band * frames + segments; at++)
      sum += correlate_segment(clean + at, test + at);
  return sum / (double)(BANDS * segments);
}

/* Gives `count` values that lie `stride` apart a mean of 0 and a norm of 1. Equal ones become 0. */
static void standardise(double *values, int64_t count, int64_t stride) {
  double mean = 0, squares = 0;
  for (int64_t i = 0; i < count; i++) mean += values[i * stride] / (double)count;
  for (int64_t i = 0; i < count; i++) {
    values[i * stride] -= mean;
    squares += values[i * stride] * values[i * stride];
  }
  for (int64_t i = 0; i < count; i++) values[i * stride] /= sqrt(squares) + DBL_EPSILON;
}

/* Standardises each band of a segment, and then each frame. */
static void take_segment(const float *envelopes, int64_t frames, double segment[BANDS * SEGMENT]) {
  for (int64_t band = 0; band < BANDS; band++) {
    for (int t = 0; t < SEGMENT; t++) segment[band * SEGMENT + t] = envelopes[band * frames + t];
    standardise(segment + band * SEGMENT, SEGMENT, 1);
  }
  for (int t = 0; t < SEGMENT; t++) standardise(segment + t, BANDS, SEGMENT);
}

static double correlate_spectra(const float *clean, const float *test, int64_t frames) {
  int64_t segments = frames - SEGMENT + 1;
  double sum = 0, x[BANDS * SEGMENT], y[BANDS * SEGMENT];
  for (int64_t first = 0; first < segments; first++) {
    take_segment(clean + first, frames, x);
    take_segment(test + first, frames, y);
    for (int i = 0; i < BANDS * SEGMENT; i++) sum += x[i] * y[i];
  }
  return sum / (double)(SEGMENT * segments);
}

dt_status score_stoi(const waveform *clean, const waveform *test, int rate, double *stoi, double *estoi) {
  side sides[2] = {0};
  stft transform;
  dt_status status;
  *stoi = NAN;
  if (estoi) *estoi = NAN;
  DT_TRY_GOTO(stft_create_hann(HOP, POINTS, &transform));
  DT_TRY_GOTO(waveform_resample(clean, rate, RATE, &sides[0].whole));
  DT_TRY_GOTO(waveform_resample(test, rate, RATE, &sides[1].whole));
  DT_TRY_GOTO(remove_silence(transform.window, sides));
  int64_t frames = count_frames(&sides[0].speech);
  if (frames < SEGMENT) goto done;
  DT_TRY_GOTO(find_envelopes(&transform, frames, &sides[0]));
  DT_TRY_GOTO(find_envelopes(&transform, frames, &sides[1]));
  *stoi = correlate(sides[0].envelopes, sides[1].envelopes, frames);
  if (estoi) *estoi = correlate_spectra(sides[0].envelopes, sides[1].envelopes, frames);
done:
  for (side *s = sides; s < sides + 2; s++) {
    waveform_free(&s->whole);
    waveform_free(&s->speech);
    free(s->envelopes);
  }
  stft_free(&transform);
  return status;
}
