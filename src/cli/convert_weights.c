#include "src/cli/convert_weights.h"

#include "base/log.h"
#include "src/cli/bptrain_model.h"
#include "src/cli/setup/channels.h"
#include "src/cli/setup/options.h"
#include "src/formats/weights/dense.h"
#include "src/net/kind.h"
#include "src/onnx/onnx.h"
#include "src/weights/detect.h"
#include "src/weights/weights.h"

#include <stdlib.h>

typedef struct {
  const char *path;
  const file_format *format;
  bool described;
  dense_stack shapes; /* the file's own, unless layersizes is given */
  double widths[DENSE_MAX_LAYERS + 1];
  number_list sizes; /* from input to output: the key layersizes, or else the file's own; may be empty */
} weight_file;

static dt_status weight_file_survey(weight_file *file, const config *settings) {
  DT_TRY(format_detect_weights(file->path, &file->format));
  char endings[FORMAT_LIST_BYTES];
  if (!format_holds_weights(file->format))
    return DT_FAIL(DT_BAD_INPUT, "%s holds no weights: its format is %s. Data converts to %s.", file->path,
                   file->format->name, format_list_endings(format_is_written_as_data, endings));
  DT_TRY(detect_model(file->path, file->format, &file->described));
  file->sizes = settings->bptrain.layersizes;
  if (file->sizes.count) return DT_OK;
  dense_stack *shapes = &file->shapes;
  DT_TRY(weights_dense_shapes(file->path, settings->init_names, shapes));
  file->widths[0] = shapes->layers[0].inputs;
  for (int i = 0; i < shapes->count; i++) file->widths[i + 1] = shapes->layers[i].outputs;
  file->sizes = (number_list){file->widths, shapes->count ? shapes->count + 1 : 0};
  return DT_OK;
}

static row_form flat_form(int width) {
  return (row_form){.rank = 1, .dims = {width}, .width = width, .kind = ELEMENT_REAL};
}

/* ---- A net by the key `net` ---- */

/* A state dict's layers come in any order. The first is the one that no later layer of the net accounts for.
 */
static int input_of_unordered(const dense_stack *shapes, const net *parsed) {
  bool is_later[DENSE_MAX_LAYERS] = {0};
  int first = 0, previous = 0;
  for (const layer *l = parsed->layers; l < parsed->layers + parsed->count; l++) {
    if (l->kind != &dense_kind) continue;
    int i = shapes->count - 1;
    while (i >= 0 &&
           (is_later[i] || shapes->layers[i].inputs != previous || shapes->layers[i].outputs != l->width))
      i--;
    if (i >= 0) is_later[i] = true;
    previous = l->width;
    if (!first) first = l->width;
  }
  for (int i = 0; i < shapes->count; i++)
    if (!is_later[i] && shapes->layers[i].outputs == first) return shapes->layers[i].inputs;
  return shapes->layers[0].inputs;
}

/* The net's input width. A flat file has no shapes, but its length leaves only one width possible. */
static dt_status find_input_width(const weight_file *file, const net *parsed, int64_t *width) {
  *width = file->sizes.count ? (int64_t)file->sizes.values[0] : 0;
  if (file->format->holds == HOLDS_TENSORS && file->shapes.count)
    *width = input_of_unordered(&file->shapes, parsed);
  if (*width || file->format->holds == HOLDS_TENSORS) return DT_OK;
  float *values;
  size_t count;
  dt_status status = file->format->dense->read_values(file->path, &values, &count);
  free(values);
  int64_t left = (int64_t)count, first = 0, previous = 0;
  for (const layer *l = parsed->layers; l < parsed->layers + parsed->count; l++) {
    if (l->kind != &dense_kind) continue;
    left -= (previous + 1) * l->width;
    previous = l->width;
    if (!first) first = l->width;
  }
  if (first && left > 0 && left % first == 0) *width = left / first;
  return status;
}

static dt_status find_frame(const weight_file *file, const config *settings, const model *m,
                            row_form *frame) {
  shape s = settings->input_shape;
  int64_t width = (int64_t)s.channels * s.height * s.width, frames = m->rule.context;
  if (CONFIG_GIVEN(settings, input_shape))
    frames = 1;
  else
    DT_TRY(find_input_width(file, &m->net, &width));
  if (width == 0 || width % frames || width / frames > TABLE_MAX_WIDTH)
    return DT_FAIL(DT_BAD_INPUT,
                   "cannot tell the net's input from %s. Check net and context, and give a frame's shape, as "
                   "in input_shape=784 or input_shape=1x28x28.",
                   file->path);
  *frame = flat_form((int)(width / frames));
  if (s.height * s.width <= 1) return DT_OK;
  if (model_may_end_in_channels((int[]){s.channels, s.height, s.width}))
    log_warning("input_shape has its channels first, so this one has %d. If it has %d, give "
                "input_shape=%dx%dx%d layout=hwc.",
                s.channels, s.width, s.width, s.channels, s.height);
  *frame = (row_form){3, {s.channels, s.height, s.width}, frame->width, ELEMENT_REAL};
  if (settings->layout == LAYOUT_HWC)
    *frame = (row_form){3, {s.height, s.width, s.channels}, frame->width, ELEMENT_REAL};
  return DT_OK;
}

static dt_status model_by_net(const weight_file *file, const config *settings, model *m) {
  if (settings->context % 2 == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "context=%d is even, so the window has no middle. Use an odd number, or BPtrain's keys.",
                   settings->context);
  DT_TRY(net_parse(settings->net, &m->net));
  m->rule =
      (row_rule){.context = settings->context, .offset = settings->context / 2, .frames = settings->frames};
  DT_TRY(find_frame(file, settings, m, &m->frame));
  m->layout = settings->layout;
  m->any_kind = CONFIG_GIVEN(settings, input_scale);
  m->input_scale = m->any_kind ? settings->input_scale : 1;
  if (channels_have_statistics(settings)) DT_TRY(channels_take_statistics(settings, m));
  if (settings->norm_file) DT_TRY(model_read_norm(m, settings->norm_file));
  DT_TRY(model_build(m));
  m->any_targets = !CONFIG_GIVEN(settings, loss);
  return m->any_targets ? DT_OK : model_choose_loss(m, &settings->loss);
}

/* ---- Other ways to a net ---- */

static bool has_bptrain_keys(const config *settings) {
  return CONFIG_GIVEN(settings, bptrain.variant) || settings->bptrain.fea_dim ||
         settings->bptrain.fea_context || CONFIG_GIVEN(settings, bptrain.targ_offset) ||
         settings->bptrain.dropoutflag;
}

static dt_status model_by_variant(const weight_file *file, const config *settings, model *m) {
  config completed = *settings;
  completed.bptrain.variant = bptrain_model_variant(settings);
  if (!CONFIG_GIVEN(settings, bptrain.variant) && !CONFIG_GIVEN(settings, bptrain.MLflag))
    log_warning("%s is taken to be of variant=original, with a sigmoid output. If another build of BPtrain "
                "trained it, add variant=2016 or variant=2017, and overwrite=true.",
                file->path);
  completed.bptrain.layersizes = file->sizes;
  return bptrain_model_build(&completed, m);
}

/* Formats without a description need only the shapes. */
static dt_status model_by_sizes(const weight_file *file, model *m) {
  number_list sizes = file->sizes;
  if (sizes.count < 2 || sizes.count > NET_MAX_LAYERS + 1)
    return DT_FAIL(DT_BAD_INPUT,
                   "cannot tell the dense layers of %s. Give the widths from input to output, as in "
                   "layersizes=784,100,10.",
                   file->path);
  m->net.count = sizes.count - 1;
  for (int i = 1; i < sizes.count; i++)
    m->net.layers[i - 1] =
        (layer){.kind = &dense_kind, .width = (int)sizes.values[i], .shortcut = i, .end = i};
  m->frame = flat_form((int)sizes.values[0]);
  m->rule.context = 1;
  return model_build(m);
}

/* A key that would go unread is refused, as the model would silently lack what it says. */
static dt_status check_keys(const weight_file *file, const config *settings) {
  bool of_bptrain = has_bptrain_keys(settings);
  bool of_net = settings->net || CONFIG_GIVEN(settings, input_shape) || CONFIG_GIVEN(settings, input_scale) ||
                CONFIG_GIVEN(settings, layout) || CONFIG_GIVEN(settings, context) || settings->frames ||
                CONFIG_GIVEN(settings, loss) || channels_have_statistics(settings);
  if (file->described && (of_bptrain || of_net || settings->norm_file))
    return DT_FAIL(DT_BAD_INPUT, "%s describes its own net and inputs. Leave out the keys for those.",
                   file->path);
  if (of_bptrain && of_net)
    return DT_FAIL(DT_BAD_INPUT,
                   "BPtrain's keys settle the net, its inputs and its loss. Leave out net, "
                   "input_shape, input_scale, input_mean, input_std, layout, context, frames and loss.");
  return DT_OK;
}

static dt_status load(const weight_file *file, const file_format *format, const config *settings, model *m) {
  if (file->described) return model_read(file->path, m);
  if (has_bptrain_keys(settings) && format->holds == HOLDS_TENSORS)
    DT_TRY(model_by_variant(file, settings, m));
  else if (settings->net)
    DT_TRY(model_by_net(file, settings, m));
  else if (format->holds != HOLDS_TENSORS)
    DT_TRY(model_by_sizes(file, m));
  else
    return DT_FAIL(DT_BAD_INPUT,
                   "%s does not say what net it is. Give BPtrain's keys (variant, fea_dim, fea_context, "
                   "targ_offset, norm_file and those of dropout), or net=\"...\".",
                   file->path);
  return weights_load(m, file->path, (weights_share){0}, settings->init_names);
}

static dt_status save(const model *m, const char *path, const file_format *format) {
  if (file_has_suffix(path, ONNX_ENDING)) return onnx_write(path, m);
  return format->holds == HOLDS_TENSORS ? model_write(path, m) : weights_save(m, path, format);
}

dt_status convert_weights(const char *in, const char *out, const file_format *format, config *settings) {
  weight_file file = {.path = in};
  DT_TRY(weight_file_survey(&file, settings));
  DT_TRY(check_keys(&file, settings));
  model m = {0};
  dt_status status;
  DT_TRY_GOTO(load(&file, format, settings, &m));
  if (m.frame.rank != 3) settings->unmet |= NEEDS_CHANNELS;
  if (file.described || file.format->holds != HOLDS_TENSORS) settings->unmet |= NEEDS_STATE_DICT;
  config_warn_of_idle_keys(settings);
  options_describe_audio(settings, &m.audio);
  DT_TRY_GOTO(save(&m, out, format));
  if (file.described && format->holds != HOLDS_TENSORS)
    log_info("%s holds the weights alone. The activations, scaling and normalisation stay in %s.", out, in);
done:
  model_free(&m);
  return status;
}
