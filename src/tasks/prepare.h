/* Fixed mixtures written to a folder, for listening, for scoring, and for trainers that read pfiles. */
#pragma once

#include "base/error.h"
#include "base/quantity.h"

#include <stdbool.h>

typedef struct {
  const char *clean, *noise, *out; /* folders */
  bool overwrite;
  span_list snr; /* dB */
  int rate;      /* Hz */
  int mixtures;  /* of each clean recording */
  uint64_t seed;
} prepare_options;

/* Writes a set for each span of `snr`: one into `out`, or several into out/snr5, out/snr0to10 and so on. Each
 * has clean/, noisy/                          16-bit WAV files of the same names noisy.pfile, clean.pfile,
 * mask.pfile    their features and ideal ratio masks, a sentence for each file noisy.norm the statistics of
 * noisy.pfile mixtures.jsonl                          what each sentence was made of */
dt_status prepare_mixtures(const prepare_options *options, int threads);
