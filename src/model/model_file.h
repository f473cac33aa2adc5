/* A model as a safetensors file. docs/formats.md has the schema. */
#pragma once

#include "src/formats/model/safetensors.h"
#include "src/model/metadata.h"
#include "src/model/model.h"

/* Reads a model, or the one inside a checkpoint. Free it even on failure. */
dt_status model_read(const char *path, model *m);

/* Replaces `path` atomically. Weights that are not finite are refused. */
dt_status model_write(const char *path, const model *m);

/* That refusal, for every writer of weights. */
dt_status model_check_finite(const model *m, const char *path);

/* Whether the file is one that model_read takes, rather than bare weights. */
bool model_is_in(const safetensors *file);

/* ---- Files that hold a model and more, as checkpoints do ---- */

/* Writes the model with what `more` adds. */
dt_status model_write_with(const char *path, const model *m, const safetensors_content *more);

/* model_read on an open file. Tensors and metadata that are not the model's are passed over. */
dt_status model_from_safetensors(const safetensors *file, model *m);

/* A parameter's type and shape, without a name or values. */
tensor parameter_tensor(const parameter *p);
