/* How well a model enhances pairs of recordings: the means that `enhance` and then `score` would give. */
#pragma once

#include "src/model/model.h"
#include "src/train/hardware.h"

typedef struct recordings recordings; /* src/data/mixtures/recordings.h */

typedef struct {
  double stoi; /* NAN unless some recording has 0.4 s of speech */
  double si_sdr;
} speech_scores;

/* Refuses pairs that are all too short for STOI. */
dt_status speech_scores_check_stoi(const recordings *pairs);

/* Not collective. */
dt_status speech_scores_measure(const model *m, const hardware *hw, const recordings *pairs,
                                speech_scores *means);
