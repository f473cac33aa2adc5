/* Whether two recordings that should be one sound, with and without noise, agree to the sample. */
#pragma once

#include "src/audio/waveform.h"

typedef struct {
  int64_t lag;    /* in samples, by which the test is late; up to 0.1 s either way */
  bool inverted;  /* the test has the opposite polarity */
  bool unrelated; /* no lag makes them alike, and the other fields mean nothing */
  bool cleaner;   /* the test has pauses where the clean one has sound */
} alignment;

/* Cross-correlates the loudest second of `clean` with `test`, over the length that they share. */
alignment alignment_measure(const waveform *clean, const waveform *test, int rate);

/* A count of pairs by fault, with the first of each as its example. All zero is empty. */
typedef struct {
  int64_t pairs, lagging, inverted, unrelated, cleaner;
  const char *lagging_path, *inverted_path;
  double lag_seconds;
} alignment_tally;

/* `test_path` must outlive the tally. */
void alignment_add(alignment_tally *tally, alignment pair, const char *test_path, int rate);

/* One warning for the lags, and one for the polarity. */
void alignment_warn(const alignment_tally *tally);
