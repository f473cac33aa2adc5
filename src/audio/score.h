/* How close a recording is to the clean speech in it. */
#pragma once

#include "src/audio/alignment.h"

typedef struct {
  double stoi;    /* short-time objective intelligibility, up to 1; NAN with under 0.4 s of speech */
  double estoi;   /* its extended form, likewise */
  double si_sdr;  /* scale-invariant signal-to-distortion ratio in dB, within -100 and 100 */
  double seg_snr; /* the mean SNR of 32 ms frames in dB, each held within -10 and 35 */
  double lsd;     /* the mean log-spectral distance of 32 ms frames in dB */
  alignment alignment;
  int rate; /* of the clean recording, which `alignment` counts in */
} scores;

/* Scores the means of the files' channels, at the clean one's rate and over the length that they share. */
dt_status score_files(const char *clean_path, const char *test_path, scores *result);

/* SI-SDR alone (Le Roux, Wisdom, Erdogan and Hershey, 2019). */
double score_si_sdr(const float *clean, const float *test, int64_t count);

/* STOI alone (Taal, Hendriks, Heusdens and Jensen, 2011), of waveforms of one length. Unless `estoi` is NULL,
 * also ESTOI (Jensen and Taal, 2016). */
dt_status score_stoi(const waveform *clean, const waveform *test, int rate, double *stoi, double *estoi);
