/* Speech as it is heard in a room. */
#pragma once

#include "src/audio/waveform.h"

/* Convolves `dry` with a room's impulse response, which is not silent, into the empty waveform `wet`. That
 * has the length and the power of `dry`, and the direct sound, the response's peak, is not delayed. */
dt_status reverb_apply(const waveform *dry, const waveform *response, waveform *wet);
