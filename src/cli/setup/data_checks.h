/* Warnings about training rows that a model takes, but probably not as their owner means. */
#pragma once

#include "src/config/config.h"
#include "src/model/model.h"

/* Logs the scale of 8-bit inputs, and warns where they, or targets that look like classes, seem misread. Call
 * it once `classes` is set, and before input_scale, labels and loss are resolved. */
dt_status data_check_reading(const rowset *rows, const model *m, const config *settings);

/* Warns of columns that reach the net as float32 and do not survive that. The model has its statistics. */
dt_status data_check_precision(const rowset *rows, const model *m, const config *settings);
