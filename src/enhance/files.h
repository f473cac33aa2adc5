/* Enhancing audio files of any rate, channel count and length. */
#pragma once

#include "src/audio/folder.h"
#include "src/enhance/enhancer.h"

typedef struct {
  const folder *inputs;
  char *const *outputs; /* for each input; NULL for one that is passed over */
  const char *plot;     /* NULL, or a PNG file for the first recording that succeeds */

  int64_t done, failed; /* results */
  double seconds;
} enhance_job;

/* An output has its input's length, rate and channels, each of which is enhanced by itself. One bad recording
 * among several is named and counted, and does not hold up the rest. */
dt_status enhance_files(const model *m, backend_device *device, enhancer_options options, enhance_job *job);
