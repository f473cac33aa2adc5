/* Telling a model from whatever else a user may name. It takes the registry of formats, which inference does
 * not link. */
#pragma once

#include "src/model/model_file.h"

/* Whether `path` is a model, rather than bare weights. */
dt_status detect_model(const char *path, bool *described);

/* model_read, but a file of another format is refused by that format's name. Free the model even on failure.
 */
dt_status detect_and_read_model(const char *path, model *m);
