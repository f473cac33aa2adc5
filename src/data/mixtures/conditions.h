/* The conditions in which a piece of speech is heard: which noise, how loud, and how each is varied. */
#pragma once

#include "base/quantity.h"
#include "src/audio/draws.h"
#include "src/data/mixtures/corpus.h"

/* A recording's mean square in a mixture, with full scale at 1. */
double conditions_draw_level(draws *random);

/* The speech's power over the noise's. */
double conditions_draw_snr(draws *random, number_span decibels);

typedef struct {
  number_span snr; /* dB */
  bool augment;
  bool varies_pairs; /* `augment` draws a pair's level too */
  bool sequences;    /* `augment` also varies a piece's pace, and moves it about in its recording */
} conditions;

/* Sets all of a mixture but its place. It has the frames of its piece, or if that is moved up to
 * piece_frames. */
void conditions_draw(const corpus *c, const corpus_part *part, const speech_piece *piece, conditions wanted,
                     draws *random, mixture *out);
