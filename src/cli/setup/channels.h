/* The keys that go by an image's channels and pixels: its given statistics, and its augmentation. */
#pragma once

#include "src/config/config.h"
#include "src/data/statistics/statistics.h"

/* Each value of a flat frame is a channel. */
column_groups channels_of(const model *m);

static inline bool channels_have_statistics(const config *settings) {
  return settings->input_mean.count > 0 || settings->input_std.count > 0;
}

/* Replaces the model's input statistics by input_mean and input_std. They are spelled out for each column, so
 * that a model's file has one form of statistics. */
dt_status channels_take_statistics(const config *settings, model *m);

/* From crop, flip and cutout, for a model that is built. */
dt_status channels_augmentation(const config *settings, const model *m, augmentation *augment);
