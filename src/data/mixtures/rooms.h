/* The rooms in which speech is heard: a folder of impulse responses, of which only those that are drawn are
 * read. */
#pragma once

#include "src/audio/draws.h"
#include "src/audio/folder.h"
#include "src/audio/waveform.h"

/* Sets the empty waveform `wet` to `dry` in a random room. `*hash` takes in the response. Any thread. */
dt_status rooms_reverberate(const folder *responses, draws *random, int rate, const waveform *dry,
                            waveform *wet, uint64_t *hash);
