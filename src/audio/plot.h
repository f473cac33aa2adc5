/* Spectrograms of a recording before and after enhancement, in memory that does not grow with its length. */
#pragma once

#include "base/error.h"
#include "kernels/mix.h"

typedef enum { PLOT_BEFORE, PLOT_AFTER, PLOT_PANELS } plot_panel;

typedef struct plot plot;

/* Release it with free(). */
dt_status plot_create(int rate, plot **out);

/* Adds [frames][bins] at the right of a panel. */
void plot_add(plot *p, plot_panel panel, const phasor *spectra, int64_t frames);

dt_status plot_write(const plot *p, const char *path);
