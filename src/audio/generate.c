/* A sound is a run of events, each of which draws its own length, pitch and timbre. */
#include "src/audio/generate.h"

#include "base/integer.h"
#include "src/audio/draws.h"

enum { CYCLE = 1024, MOST_HARMONICS = 48 };

/* Where the next event goes. */
typedef struct {
  draws random;
  double rate;
  float *samples;
  int64_t left;
} canvas;

static int64_t draw_length(canvas *c, double shortest_seconds, double longest_seconds) {
  int64_t length = (int64_t)(draw_ratio(&c->random, shortest_seconds, longest_seconds) * c->rate);
  return min64(length, c->left);
}

static void advance(canvas *c, int64_t samples) {
  c->samples += samples;
  c->left -= samples;
}

/* One period, with its first value again at the end. No harmonic of `highest_pitch` aliases. */
static void draw_timbre(canvas *c, double highest_pitch, float cycle[CYCLE + 1]) {
  int harmonics = (int)fmin(c->rate / 2 / highest_pitch, MOST_HARMONICS);
  double decay = draw_between(&c->random, 0, 2);
  for (int i = 0; i <= CYCLE; i++) cycle[i] = 0;
  for (int h = 1; h <= harmonics; h++) {
    double size = draw_ratio(&c->random, 0.15, 1) * pow(h, -decay);
    double phase = draw_between(&c->random, 0, 2 * M_PI);
    for (int i = 0; i <= CYCLE; i++)
      cycle[i] += (float)size * sinf((float)(2 * M_PI * h * i / CYCLE + phase));
  }
}

/* A tone whose pitch glides and wavers by up to `freedom`, as a natural logarithm. */
static void add_tone(canvas *c, int64_t length, double pitch, double freedom) {
  double glide = draw_between(&c->random, -freedom, freedom);
  double waver = freedom * draw_ratio(&c->random, 0.02, 0.5);
  double waver_step = 2 * M_PI * draw_ratio(&c->random, 0.5, 9) / c->rate;
  double size = draw_ratio(&c->random, 0.3, 1), breath = draw_ratio(&c->random, 0.005, 0.4);
  double fade = draw_ratio(&c->random, 0.01, 0.15) * c->rate, place = 0;
  float cycle[CYCLE + 1];
  draw_timbre(c, pitch * exp(fmax(glide, 0) + waver), cycle);
  for (int64_t n = 0; n < length; n++) {
    double bend = glide * (double)n / (double)length + waver * sin(waver_step * (double)n);
    place = fmod(place + CYCLE * pitch * exp(bend) / c->rate, CYCLE);
    int at = (int)place;
    double value = cycle[at] + (place - at) * (cycle[at + 1] - cycle[at]);
    double envelope = fmin(1, fmin((double)n, (double)(length - n)) / fade);
    c->samples[n] += (float)(size * envelope * (value + draw_between(&c->random, -breath, breath)));
  }
}

static void add_hiss(canvas *c) {
  for (int64_t n = 0; n < c->left; n++) c->samples[n] += (float)draw_between(&c->random, -1, 1);
  advance(c, c->left);
}

static void add_hum(canvas *c) {
  int64_t length = draw_length(c, 2, 5);
  add_tone(c, length, draw_ratio(&c->random, 25, 250), 0.02);
  advance(c, length);
}

/* Above the pitch of most speech. */
static void add_call(canvas *c) {
  int64_t length = draw_length(c, 0.1, 1.5);
  double freedom = draw_ratio(&c->random, 0.03, 0.5);
  add_tone(c, length, draw_ratio(&c->random, 300, 1400), freedom);
  advance(c, length);
  advance(c, draw_length(c, 0.01, 0.4));
}

/* Dying noise through a two-pole resonator. It may ring on under the next one. */
static void add_impact(canvas *c) {
  int64_t length = draw_length(c, 0.02, 0.8);
  double angle = M_PI * draw_ratio(&c->random, 0.02, 0.8), radius = 1 - draw_ratio(&c->random, 0.001, 0.5);
  double size = draw_ratio(&c->random, 0.1, 1) * sqrt(1 - radius) * sin(angle);
  double feedback = 2 * radius * cos(angle), dying = exp(-7 / (double)length), last = 0, before = 0;
  for (int64_t n = 0; n < length; n++) {
    double value = draw_between(&c->random, -size, size) + feedback * last - radius * radius * before;
    c->samples[n] += (float)value;
    before = last;
    last = value;
    size *= dying;
  }
  advance(c, draw_length(c, 0.03, 0.6));
}

void generate_sound(sound_kind kind, int rate, uint64_t seed, waveform *wave) {
  static void (*const add_event[SOUND_KINDS])(canvas *) = {
      [SOUND_HISS] = add_hiss, [SOUND_HUM] = add_hum, [SOUND_CALLS] = add_call, [SOUND_IMPACTS] = add_impact};
  canvas c = {draws_start(seed, DRAWS_SOUND, 0, kind), rate, wave->samples, wave->count};
  while (c.left > 0) add_event[kind](&c);
}
