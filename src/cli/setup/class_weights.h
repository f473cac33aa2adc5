/* The keys class_weights and label_smoothing, held against a model and its data. */
#pragma once

#include "src/cli/setup/provider.h"

/* Refuses either key where the model's loss has no formula for it. */
dt_status class_weights_check_loss(const config *settings, const model *m);

/* Sets `*weights` to [model_class_count], or leaves it NULL without the key. Free it on failure too.
 * Collective. */
dt_status class_weights_find(const config *settings, const model *m, data_provider *data, float **weights);
