/* Enhancing raw samples as they come: 16-bit, little-endian, one channel, at the model's rate. */
#pragma once

#include "src/enhance/enhancer.h"

/* From standard input to standard output, which gets as many samples, in step. */
dt_status enhance_pipe(const model *m, backend_device *device, enhancer_options options);
