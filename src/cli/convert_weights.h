/* Converting between the weight formats. */
#pragma once

#include "src/config/config.h"
#include "src/formats/registry.h"

/* A file that does not describe its net becomes a model by BPtrain's keys, if `variant` is given, or by the
 * keys net, input_shape, input_scale, layout, context, norm_file and loss. Any model takes rate and target.
 */
dt_status convert_weights(const char *in, const char *out, const file_format *format, config *settings);
