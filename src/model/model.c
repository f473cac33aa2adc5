#include "src/model/model.h"

#include "base/log.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void model_free(model *m) {
  free(m->parameters);
  norm_free(&m->input_norm);
  norm_free(&m->target_norm);
  schema_free(&m->names);
  memset(m, 0, sizeof *m);
}

/* ---- Inputs ---- */

static shape shape_of(const row_form *frame, layout_choice layout) {
  const int *d = frame->dims;
  if (frame->rank < 2) return (shape){frame->width, 1, 1};
  if (frame->rank == 2) return (shape){1, d[0], d[1]};
  return layout == LAYOUT_HWC ? (shape){d[2], d[0], d[1]} : (shape){d[0], d[1], d[2]};
}

/* A frame's shape as (channels, height, width), whatever its layout. */
static shape frame_shape(const model *m) { return shape_of(&m->frame, m->layout); }

bool model_may_end_in_channels(const int dims[3]) {
  enum { USUAL_CHANNELS = 4 };
  bool last_is_least = dims[2] < dims[0] && dims[2] < dims[1];
  bool starts_square = dims[0] == dims[1] && dims[1] != dims[2] && dims[0] > USUAL_CHANNELS;
  return last_is_least || starts_square;
}

dt_status model_set_input(model *m, const row_form *frame, input_options options, const char *name) {
  const int *d = frame->dims;
  if (frame->rank == 3 && (d[2] == 1 || d[2] == 3) && !options.has_layout)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has rows of %dx%dx%d, whose channels could come first or last. Add layout=hwc if they "
                   "come last, or layout=chw.",
                   name, d[0], d[1], d[2]);
  if (frame->rank == 3 && model_may_end_in_channels(d) && !options.has_layout)
    log_warning("%s has rows of %dx%dx%d, which are read as %d channels of %dx%d. Add layout=hwc if they "
                "have %d channels, or layout=chw if this is right.",
                name, d[0], d[1], d[2], d[0], d[1], d[2], d[2]);
  m->frame = *frame;
  m->layout = options.layout;
  m->any_kind = false;
  m->input_scale = options.input_scale > 0       ? options.input_scale
                   : frame->kind == ELEMENT_BYTE ? 1.0 / 255
                                                 : 1;
  return DT_OK;
}

/* Reorders the input statistics for frames in the other layout. */
static dt_status change_norm_layout(model *m) {
  shape s = frame_shape(m);
  int pixels = s.height * s.width, rows = m->layout == LAYOUT_CHW ? s.channels : pixels;
  norm changed;
  DT_TRY(norm_copy(&m->input_norm, m->frame.width, &changed));
  const norm *old = &m->input_norm;
  for (int from = 0, columns = changed.width / rows; from < changed.width; from++) {
    int to = from % columns * rows + from / columns;
    changed.mean[to] = old->mean[from];
    changed.scale[to] = old->scale[from];
    if (!old->precise_mean) continue;
    changed.precise_mean[to] = old->precise_mean[from];
    changed.precise_scale[to] = old->precise_scale[from];
  }
  norm_free(&m->input_norm);
  m->input_norm = changed;
  return DT_OK;
}

/* Images must agree in shape. Where either side is flat, the values are taken in the order they come. */
static dt_status accept_form(model *m, const row_form *frame, input_options options, const char *name) {
  layout_choice layout = options.has_layout ? options.layout : m->layout;
  shape wanted = frame_shape(m), found = shape_of(frame, layout);
  bool images = m->frame.rank >= 2 && frame->rank >= 2;
  if (frame->width != m->frame.width || (images && memcmp(&wanted, &found, sizeof found) != 0)) {
    char found_text[SHAPE_TEXT_BYTES], wanted_text[SHAPE_TEXT_BYTES];
    return DT_FAIL(DT_BAD_INPUT, "%s has rows of %s values, but the model takes %s. Check %s.", name,
                   shape_format(found, found_text), shape_format(wanted, wanted_text),
                   frame->width == m->frame.width ? "layout=chw or layout=hwc" : "that it is the right file");
  }
  if (!images) return DT_OK;
  if (layout != m->layout) DT_TRY(change_norm_layout(m));
  m->layout = layout;
  m->frame.rank = frame->rank;
  memcpy(m->frame.dims, frame->dims, sizeof frame->dims);
  return DT_OK;
}

dt_status model_accept_input(model *m, const row_form *frame, input_options options, const char *name) {
  DT_TRY(accept_form(m, frame, options, name));
  bool bytes = frame->kind == ELEMENT_BYTE;
  if (options.input_scale > 0)
    m->input_scale = options.input_scale;
  else if (!m->any_kind && bytes != (m->frame.kind == ELEMENT_BYTE))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s %s 8-bit, but the model's inputs %s, and it multiplies them by %.9g. Give "
                   "input_scale: the factor that brings these values to that range.",
                   name, bytes ? "is" : "is not", bytes ? "were not" : "were", m->input_scale);
  m->frame.kind = frame->kind;
  m->any_kind = false;
  return DT_OK;
}

dt_status model_read_norm(model *m, const char *path) {
  norm *n = &m->input_norm;
  norm_free(n);
  DT_TRY(norm_read(path, m->frame.width, n));
  for (int c = 0; c < n->width; c++) {
    n->mean[c] = (float)(n->mean[c] * m->input_scale);
    n->scale[c] = (float)(n->scale[c] / m->input_scale);
  }
  return DT_OK;
}

static dt_status infer_sequence(model *m, shape frame) {
  if (frame.height * frame.width > 1)
    return DT_FAIL(
        DT_BAD_INPUT,
        "frames=%d takes flat frames, but the inputs are images. Save sentences × frames × values.",
        m->rule.frames);
  if (m->rule.context > 1 || m->rule.noise_estimate)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is for rows with one target, but frames=%d makes sequences. Leave one of them out.",
                   m->rule.noise_estimate ? "noise_aware" : "context", m->rule.frames);
  return net_infer_sequence(&m->net, m->rule.frames, frame.channels);
}

dt_status model_infer_shapes(model *m) {
  shape input = frame_shape(m);
  if (m->rule.frames) return infer_sequence(m, input);
  int64_t frames = (int64_t)m->rule.context + m->rule.noise_estimate;
  if (frames > 1) {
    if (input.height * input.width > 1)
      return DT_FAIL(DT_BAD_INPUT,
                     "a context window takes flat frames, but the inputs are images. Use context=1.");
    if (frames * input.channels > NET_MAX_UNITS)
      return DT_FAIL(DT_BAD_INPUT,
                     "a window of %d frames of %d values is over the limit of %d inputs. Lower the context.",
                     m->rule.context, input.channels, NET_MAX_UNITS);
    input.channels *= (int)frames;
  }
  return net_infer_shapes(&m->net, input);
}

dt_status model_build(model *m) {
  DT_TRY(model_infer_shapes(m));
  free(m->parameters);
  return DT_NEW(m->parameters, m->net.parameters);
}

/* ---- Outputs ---- */

const char *model_loss_name(loss_kind loss) {
  static const char *const names[] = {[LOSS_MSE] = "mse",
                                      [LOSS_MAE] = "mae",
                                      [LOSS_BCE] = "bce",
                                      [LOSS_XENT] = "xent",
                                      [LOSS_SSE] = "sse",
                                      [LOSS_HUBER] = "huber",
                                      [LOSS_POWER] = "power",
                                      [LOSS_BPTRAIN] = "bptrain",
                                      [LOSS_LIKELIHOOD] = "likelihood",
                                      [LOSS_COMPRESSED] = "compressed"};
  return names[loss];
}

dt_status model_check_loss(const model *m) {
  bool sigmoid = net_ends_in_sigmoid(&m->net);
  if (m->loss == LOSS_XENT && sigmoid)
    return DT_FAIL(DT_BAD_INPUT,
                   "loss=xent takes logits, but the net ends in a sigmoid. Remove it, or use loss=bce.");
  if (m->loss == LOSS_XENT && m->net.outputs == 1)
    return DT_FAIL(DT_BAD_INPUT, "loss=xent needs an output for each class, but the net has one. End it with "
                                 "dense:2, or with sigmoid for loss=bce.");
  if (m->loss == LOSS_BCE && !sigmoid)
    return DT_FAIL(DT_BAD_INPUT, "loss=bce needs a net that ends in a sigmoid. Add one, or use loss=xent.");
  if (m->loss == LOSS_COMPRESSED && (!sigmoid || !m->rule.frames))
    return DT_FAIL(DT_BAD_INPUT,
                   "loss=compressed trains a mask for sequences. Give frames, and end the net in a sigmoid.");
  return DT_OK;
}

dt_status model_choose_loss(model *m, const loss_kind *asked) {
  loss_kind for_classes = net_ends_in_sigmoid(&m->net) ? LOSS_BCE : LOSS_XENT;
  m->loss = asked ? *asked : m->classes ? for_classes : LOSS_MSE;
  m->any_targets = false;
  return model_check_loss(m);
}

static double restore_precisely(const norm *n, int column, float output) {
  return output / n->precise_scale[column] + n->precise_mean[column];
}

void model_restore_precisely(const model *m, const float *outputs, int64_t rows, double *restored) {
  for (int64_t row = 0; row < rows; row++)
    for (int c = 0; c < m->target_norm.width; c++)
      *restored++ = restore_precisely(&m->target_norm, c, *outputs++);
}

void model_restore_units(const model *m, float *outputs, int64_t rows) {
  const norm *n = &m->target_norm;
  for (int64_t row = 0; row < rows; row++, outputs += n->width)
    for (int c = 0; c < n->width; c++)
      outputs[c] = n->precise_mean ? (float)restore_precisely(n, c, outputs[c])
                                   : (n->scale[c] != 0 ? outputs[c] / n->scale[c] : 0) + n->mean[c];
}

static void softmax(float *row, int width) {
  float largest = row[0];
  for (int c = 1; c < width; c++) largest = fmaxf(largest, row[c]);
  double sum = 0;
  for (int c = 0; c < width; c++) {
    row[c] = expf(row[c] - largest);
    sum += row[c];
  }
  for (int c = 0; c < width; c++) row[c] = (float)(row[c] / sum);
}

void model_make_probabilities(const model *m, float *outputs, int64_t rows) {
  int width = m->net.outputs;
  if (width == 1 || net_ends_in_sigmoid(&m->net)) return;
  for (int64_t row = 0; row < rows; row++) softmax(outputs + row * width, width);
}

/* ---- Running ---- */

dt_status model_fold_input_scale(const model *m, norm *folded) {
  if (m->input_norm.precise_mean) return DT_OK; /* the host has done both */
  DT_TRY(norm_copy(&m->input_norm, m->frame.width, folded));
  if (m->input_scale == 1) return DT_OK;
  if (!folded->width) DT_TRY(norm_create(m->frame.width, folded));
  for (int c = 0; c < folded->width; c++) {
    folded->mean[c] = (float)(folded->mean[c] / m->input_scale);
    folded->scale[c] = (float)(folded->scale[c] * m->input_scale);
  }
  return DT_OK;
}

dt_status model_plan_create(const model *m, backend_device *device, plan_spec spec, backend_plan **plan) {
  *plan = NULL;
  net_stages *lowered; /* too large for a small thread's stack */
  DT_TRY(DT_NEW(lowered, 1));
  net_lower(&m->net, lowered);
  norm inputs = {0};
  int32_t *columns = NULL;
  dt_status status;
  DT_TRY_GOTO(model_fold_input_scale(m, &inputs));
  DT_TRY_GOTO(net_gather_columns(&m->net, m->layout == LAYOUT_HWC, &columns));
  spec.stages = lowered->stages;
  spec.stage_count = lowered->count;
  spec.parameters = m->net.table;
  spec.parameter_count = m->net.table_count;
  spec.loss = m->loss;
  spec.loss_exponent = m->loss_exponent;
  spec.gather = (gather_spec){.augment = spec.gather.augment,
                              .frame_width = m->frame.width,
                              .context = m->rule.frames ? m->rule.frames : m->rule.context,
                              .is_sequence = m->rule.frames > 0,
                              .noise_estimate = m->rule.noise_estimate,
                              .mean = inputs.mean,
                              .scale = inputs.scale,
                              .columns = columns,
                              .target_mean = m->target_norm.mean,
                              .target_scale = m->target_norm.scale,
                              .dropout = lowered->input_dropout};
  DT_TRY_GOTO(plan_create(device, &spec, plan));
  if (!spec.weights_of) status = plan_import(*plan, PART_WEIGHTS, m->parameters);
done:
  free(lowered);
  free(columns);
  norm_free(&inputs);
  return status;
}
