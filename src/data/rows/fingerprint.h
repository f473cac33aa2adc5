/* Hashes that tell whether ranks, or a run and its checkpoint, have the same data. Checkpoints keep them. */
#pragma once

#include "src/data/rows/rowset.h"

/* Continues `hash` over more bytes. */
uint64_t fingerprint_add(uint64_t hash, const void *bytes, size_t count);

/* Of which rows a set takes and how they fall into sentences, but not of their values. */
uint64_t fingerprint_layout(const rowset *set);

/* Of the layout and of rows at evenly spaced places: at most a megabyte, and a hundredth of the data. */
dt_status fingerprint_sample(const rowset *set, uint64_t *hash);

/* Of the files' modification times. Never 0. */
uint64_t fingerprint_stamp(const dataset *data);
