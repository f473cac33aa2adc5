/* A net meets noises and voices that it was not trained on, and how well it copes depends on the variety that
 * it has heard. So `augment` makes each recording stand for a family of them. */
#include "src/data/mixtures/conditions.h"

#include "base/integer.h"
#include "src/audio/stft.h"

/* How far a voice may be varied. */
typedef struct {
  double stretch;             /* its frequencies, by this factor either way */
  double tilt, ripple;        /* dB either way: at the ends of the band, and at each knot */
  double swell_chance, swell; /* its loudness rises and falls by up to so many dB */
} variety;

static const variety speech_variety = {
    .stretch = 1.18, .tilt = 5, .ripple = 4, .swell_chance = 0.5, .swell = 4};
static const variety noise_variety = {
    .stretch = 1.6, .tilt = 14, .ripple = 8, .swell_chance = 0.4, .swell = 10};

static const double generated_chance = 0.35, further_noise_chance = 0.45, narrow_band_chance = 0.08;
static const double room_chance = 0.5, speech_pace = 1.2;

static double power_ratio(double decibels) { return pow(10, decibels / 10); }

static float log_gain(double decibels) { return (float)(decibels * M_LN10 / 20); }

double conditions_draw_level(draws *random) {
  /* From -46 to -10 dB, and most often near the middle, as recordings are. */
  double first = draw_between(random, -23, -5);
  return power_ratio(first + draw_between(random, -23, -5));
}

double conditions_draw_snr(draws *random, number_span decibels) {
  return power_ratio(draw_between(random, decibels.low, decibels.high));
}

static mix_voice plain_voice(const clip *sound, double power) {
  return (mix_voice){
      .first = sound->first, .frames = sound->frames, .power = (float)power, .stretch = 1, .pace = 1};
}

static void vary(const variety *limits, draws *random, mix_voice *voice) {
  const double frames_a_second = 62.5;
  voice->stretch = (float)draw_ratio(random, 1 / limits->stretch, limits->stretch);
  double tilt = draw_between(random, -limits->tilt, limits->tilt),
         ripple = draw_between(random, 0, limits->ripple);
  for (int k = 0; k < MIX_KNOTS; k++)
    voice->knots[k] =
        log_gain(tilt * (2.0 * k / (MIX_KNOTS - 1) - 1) + draw_between(random, -ripple, ripple));
  if (!draw_chance(random, limits->swell_chance)) return;
  voice->swell = log_gain(draw_between(random, 0, limits->swell));
  voice->swell_rate = (float)(2 * M_PI * draw_ratio(random, 0.1, 3) / frames_a_second);
  voice->swell_phase = (float)draw_between(random, 0, 2 * M_PI);
}

static mix_voice draw_noise(const clip_list *noises, draws *random) {
  mix_voice voice = plain_voice(&noises->items[draw_below(random, noises->count)], 1);
  voice.start = (int32_t)draw_below(random, voice.frames);
  return voice;
}

/* Up to three varied noises, which share `power` unevenly. */
static void draw_varied_noises(const corpus_part *part, double power, draws *random, mixture *m) {
  double shares = 0;
  do {
    bool generated = draw_chance(random, generated_chance);
    mix_voice *voice = &m->voices[m->voice_count++];
    *voice = draw_noise(generated ? &part->generated : &part->noise, random);
    vary(&noise_variety, random, voice);
    voice->power = (float)power_ratio(draw_between(random, -15, 0));
    shares += voice->power;
  } while (m->voice_count < MIX_MAX_VOICES && draw_chance(random, further_noise_chance));
  for (int v = 1; v < m->voice_count; v++) m->voices[v].power *= (float)(power / shares);
}

/* Takes the top of the band from every voice, as a telephone or a codec does. */
static void narrow_band(draws *random, mixture *m) {
  int first = MIX_KNOTS - 1 - (int)draw_below(random, 3);
  float loss = log_gain(draw_between(random, 20, 60));
  for (int v = 0; v < m->voice_count; v++)
    for (int k = first; k < MIX_KNOTS; k++) m->voices[v].knots[k] -= loss;
}

/* A net with a memory would learn fixed pieces by heart. */
static void move_piece(const corpus *c, clip whole, draws *random, mixture *m) {
  mix_voice *speech = m->voices;
  m->frames = (int32_t)min64(c->piece_frames, whole.frames);
  if (!c->pair_offset) speech->pace = (float)draw_ratio(random, 1 / speech_pace, speech_pace);
  speech->frames = (int32_t)min64(mix_passed(speech, m->frames - 1) + 1, whole.frames);
  speech->first = whole.first + draw_below(random, whole.frames - speech->frames + 1);
}

static void draw_pair(const corpus *c, const speech_piece *piece, bool varies, draws *random, mixture *m) {
  clip noise = {m->voices[0].first + c->pair_offset, m->frames};
  m->voices[m->voice_count++] = plain_voice(&noise, corpus_power(c, noise));
  if (!varies || piece->recording_power == 0) return;
  double gain = conditions_draw_level(random) * stft_cell_power(c->rate) / piece->recording_power;
  for (int v = 0; v < m->voice_count; v++) m->voices[v].power *= (float)gain;
}

void conditions_draw(const corpus *c, const corpus_part *part, const speech_piece *piece, conditions wanted,
                     draws *random, mixture *out) {
  *out = (mixture){.frames = piece->own.frames, .voice_count = 1, .voices = {plain_voice(&piece->own, 0)}};
  mix_voice *speech = out->voices;
  if (wanted.augment && wanted.sequences) move_piece(c, piece->whole, random, out);
  if (c->rooms && draw_chance(random, room_chance))
    speech->first += (1 + draw_below(random, c->rooms)) * c->room_offset;
  speech->power = corpus_power(c, (clip){speech->first, speech->frames});
  if (c->pair_offset) {
    draw_pair(c, piece, wanted.augment && wanted.varies_pairs, random, out);
    return;
  }
  /* Level and SNR are those of the whole recording, so that a pause stays a pause. */
  double level = conditions_draw_level(random) * stft_cell_power(c->rate);
  double noise_power = level / conditions_draw_snr(random, wanted.snr);
  if (speech->power > 0) speech->power = (float)(level * speech->power / piece->recording_power);
  if (!wanted.augment) {
    out->voices[out->voice_count++] = draw_noise(&part->noise, random);
    out->voices[1].power = (float)noise_power;
    return;
  }
  vary(&speech_variety, random, speech);
  draw_varied_noises(part, noise_power, random, out);
  if (draw_chance(random, narrow_band_chance)) narrow_band(random, out);
}
