/* Everything in a model but its weights, as the strings of a safetensors file's metadata. */
#pragma once

#include "src/formats/model/safetensors.h"
#include "src/model/model.h"

#define MODEL_FORMAT "dtrain" /* the metadata's `format` */
enum { MODEL_FORMAT_VERSION = 1 };

/* Adds the model's keys to a JSON object. */
dt_status metadata_from_model(const model *m, json_t *metadata);

/* Fills a zeroed model, shapes included, and leaves `parameters` NULL. */
dt_status metadata_to_model(const safetensors *file, model *m);
