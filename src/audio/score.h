/* How close a recording is to the clean speech in it. */
#pragma once

#include "src/audio/waveform.h"

typedef struct {
  double stoi;    /* short-time objective intelligibility, up to 1; NAN with under 0.4 s of speech */
  double si_sdr;  /* scale-invariant signal-to-distortion ratio in dB, within -100 and 100 */
  double seg_snr; /* the mean SNR of 32 ms frames in dB, each held within -10 and 35 */
  double lsd;     /* the mean log-spectral distance of 32 ms frames in dB */
} scores;

/* Both have the same length, of at least one frame, and `clean` is not silent. */
dt_status score_waveforms(const waveform *clean, const waveform *test, int rate, scores *result);

/* STOI alone (Taal, Hendriks, Heusdens and Jensen, 2011). */
dt_status score_stoi(const waveform *clean, const waveform *test, int rate, double *stoi);
