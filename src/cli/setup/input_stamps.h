/* Notices input files that change after a run has read them into memory. */
#pragma once

#include "src/config/config.h"

/* Hashes of the sizes and times of the files behind each key that names some, in the table's order. */
enum { MOST_INPUT_KEYS = 16 };
typedef struct {
  uint64_t of_key[MOST_INPUT_KEYS];
} input_stamps;

input_stamps input_stamps_take(const config *settings);

/* Warns of each key whose files are no longer as they were. */
void input_stamps_compare(const config *settings, const input_stamps *before);
