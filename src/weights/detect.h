/* Telling a model from whatever else a user may name. It takes the registry of formats, which inference does
 * not link. */
#pragma once

#include "src/formats/format.h"
#include "src/model/model_file.h"

/* Whether `path`, which is in this format, is a model rather than bare weights. */
dt_status detect_model(const char *path, const file_format *format, bool *described);

/* model_read, but a file of another format is refused by that format's name. Free the model even on failure.
 */
dt_status detect_and_read_model(const char *path, model *m);
