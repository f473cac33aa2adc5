#include "src/cli/setup/channels.h"

column_groups channels_of(const model *m) {
  const row_form *frame = &m->frame;
  if (frame->rank < 2) return (column_groups){frame->width, 1};
  if (frame->rank == 2) return (column_groups){1, frame->width};
  return m->layout == LAYOUT_HWC ? (column_groups){frame->dims[2], 1}
                                 : (column_groups){frame->dims[0], frame->dims[1] * frame->dims[2]};
}

static dt_status check_count(const char *key, number_list values, int channels) {
  if (values.count == 0)
    return DT_FAIL(DT_BAD_INPUT, "%s is not set. Give both input_mean and input_std, or neither.", key);
  if (values.count == 1 || values.count == channels) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s has %d values, but the inputs have %d channel%s. Give one for each or one for all, and "
                 "write fractions with a point.",
                 key, values.count, channels, channels == 1 ? "" : "s");
}

dt_status channels_take_statistics(const config *settings, model *m) {
  if (settings->norm_file)
    return DT_FAIL(DT_BAD_INPUT, "norm_file and input_mean both give the statistics. Leave one out.");
  column_groups channels = channels_of(m);
  DT_TRY(check_count("input_mean", settings->input_mean, channels.count));
  DT_TRY(check_count("input_std", settings->input_std, channels.count));
  norm_free(&m->input_norm);
  DT_TRY(norm_create(m->frame.width, &m->input_norm));
  for (int column = 0; column < m->frame.width; column++) {
    int channel = column_group(channels, column);
    m->input_norm.mean[column] = (float)number_list_at(settings->input_mean, channel);
    m->input_norm.scale[column] = (float)(1 / number_list_at(settings->input_std, channel));
  }
  return DT_OK;
}

dt_status channels_augmentation(const config *settings, const model *m, augmentation *augment) {
  shape image = m->net.input;
  *augment = (augmentation){image.height, image.width, settings->crop, settings->cutout, settings->flip};
  if (!augment_is_on(*augment)) return DT_OK;
  if (image.height * image.width == 1)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s needs images, but the rows are flat. Save them as rows x height x width, or rows x "
                   "channels x height x width.",
                   settings->crop     ? "crop"
                   : settings->cutout ? "cutout"
                                      : "flip");
  int side = image.height < image.width ? image.height : image.width;
  if (settings->crop >= side)
    return DT_FAIL(DT_BAD_INPUT,
                   "crop=%d can shift all of a %dx%d image out of sight. It is the largest shift in pixels, "
                   "and not a size: try crop=%d.",
                   settings->crop, image.height, image.width, side / 8);
  if (settings->cutout >= side)
    return DT_FAIL(DT_BAD_INPUT, "cutout=%d is too large for images of %dx%d. Give less than %d.",
                   settings->cutout, image.height, image.width, side);
  return DT_OK;
}
