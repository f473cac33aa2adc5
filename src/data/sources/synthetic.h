/* Random rows for timing a net without data. They are resident and shuffled, as real ones would be. */
#pragma once

#include "src/data/loader/source.h"

typedef struct {
  int64_t rows; /* in an epoch */
  int frame_width, context;
  int frames;          /* in a row, each with a target: 1, or a sequence's */
  dt_type frame_type;  /* DT_F32 in [-1, 1), or DT_U8 */
  int outputs;         /* values in a target, or classes */
  dt_type target_type; /* DT_F32 in [0, 1), or DT_I32 classes */
} synthetic_spec;

dt_status synthetic_source_open(const synthetic_spec *spec, const source_options *options, source **out);
