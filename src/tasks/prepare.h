/* Fixed mixtures written to a folder, for listening, for scoring, and for trainers that read pfiles. */
#pragma once

#include "src/config/config.h"

/* Reads clean, noise, out, overwrite, snr, rate, mixtures and seed. Writes, under `out`:
 *   clean/, noisy/                          16-bit WAV files of the same names
 *   noisy.pfile, clean.pfile, mask.pfile    their features and ideal ratio masks, a sentence for each file
 *   noisy.norm                              the statistics of noisy.pfile
 *   mixtures.jsonl                          what each sentence was made of */
dt_status prepare_mixtures(const config *settings, int threads);
