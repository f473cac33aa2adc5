/* Generated noise, of kinds that a small collection of recordings tends to lack. Mixing then colours it. */
#pragma once

#include "src/audio/waveform.h"

typedef enum {
  SOUND_HISS,    /* white noise: wind, water and traffic are this under some filter */
  SOUND_HUM,     /* steady low harmonics: engines, fans, mains */
  SOUND_CALLS,   /* gliding high harmonics: animals, cries, sirens, tunes */
  SOUND_IMPACTS, /* ringing bursts: steps, doors, dishes, keys */
  SOUND_KINDS,
} sound_kind;

/* Adds the sound, at no particular level, to the samples that `wave` has. */
void generate_sound(sound_kind kind, int rate, uint64_t seed, waveform *wave);
