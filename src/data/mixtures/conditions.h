/* The conditions in which a piece of speech is heard: which noise, how loud, and how each is varied. */
#pragma once

#include "base/quantity.h"
#include "src/audio/draws.h"
#include "src/data/mixtures/corpus.h"

/* A recording's mean square in a mixture, with full scale at 1. */
double conditions_draw_level(draws *random);

/* The speech's power over the noise's. */
double conditions_draw_snr(draws *random, number_span decibels);

/* Sets all of a mixture but its place. A pair is heard as it was recorded. */
void conditions_draw(const corpus *c, const corpus_part *part, const clip *piece, number_span snr,
                     bool augment, draws *random, mixture *out);
