/* From a slab's frames to the first stage's input, and from its targets to rows of values. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"

/* What a launch hands its steps, in device memory, so that one graph serves every launch. */
struct LaunchArgs {
  slab data;
  step_args steps[LAUNCH_MAX_STEPS];

  /* In evaluation, whose batch is step 0: whether a row takes up the state that the last batch left. */
  __device__ bool continues(int row) const {
    return row < steps[0].rows && sequence_continues(data.rows[steps[0].first_row + row]);
  }
};

/* An image whose statistics go by channel, so that it needs no tables. Channel c of pixel p is the frame's
 * column first[c] + p * pixel_step. */
struct ImageChannels {
  enum { MOST = 4 };
  int count; /* 0 for any other input */
  int pixel_step, first[MOST];
  float mean[MOST], scale[MOST];
};

/* A gather_spec, spelled out for each column of a padded input row and of a padded target row. */
struct GatherTables {
  enum { PADDING = -1, NOISE_ESTIMATE = -2 };
  const int32_t *frame; /* the place in the window, or one of the two above */
  const int32_t *column;
  const float *mean, *scale;
  const float *target_mean, *target_scale;
  int frame_width;
  bool is_sequence;
  ImageChannels by_channel;
  augmentation augment;

  GatherTables for_evaluation() const {
    GatherTables plain = *this;
    plain.augment = {};
    return plain;
  }
};

/* The 4-byte words that the tables take. */
inline size_t gather_table_words(const Tensor &input, const Tensor &targets) {
  return 4 * size_t(input.pitch()) + 2 * size_t(targets.channel_pitch);
}

/* Works the tables out and copies them to `memory`. */
dt_status gather_prepare(Device &device, const gather_spec &spec, const Tensor &input, const Tensor &targets,
                         void *memory, GatherTables *tables);

/* Gathers `count` steps from `first_step`, each `input_stride` rows after the one before in `input`, and
 * directly after it in `targets`. Class labels become rows of values too, and are copied to `labels`. Rows
 * that are not live are zero. `dropout.draws.step` is not read. */
dt_status gather(const Stream &stream, const GatherTables &tables, const LaunchArgs *args, int first_step,
                 int count, const Dropout &dropout, Tensor input, int input_stride, const Tensor &targets,
                 int32_t *labels);

/* ---- gather_image.cu ---- */

/* A fast path: fills tables->by_channel, if the spec has that form. */
void gather_find_channels(const gather_spec &spec, const Tensor &input, GatherTables *tables);

/* The inputs' half of `gather`, for tables that have channels or an augmentation. */
dt_status gather_images(const Stream &stream, const GatherTables &tables, const LaunchArgs *args,
                        int first_step, int count, const Dropout &dropout, const Tensor &input,
                        int input_stride);
