/* Enhancing an audio file of any rate, channel count and length. */
#pragma once

#include "src/enhance/enhancer.h"

/* The output has the input's length, rate and channels, each of which is enhanced by itself. Unless it is
 * NULL, `picture` takes the first channel's spectra. Adds the recording's length to `*seconds`. */
dt_status enhance_file(enhancer *engine, const char *input, const char *output, plot *picture,
                       double *seconds);
