/* What a net's layers make of its input. */
#include "src/net/kind.h"

#include <stdio.h>

bool net_ends_in_sigmoid(const net *n) {
  const layer_kind *last = NULL;
  for (int i = 0; i < n->count; i = n->layers[i].end)
    if (n->layers[i].kind != &flatten_kind) last = n->layers[i].kind;
  return last == &sigmoid_kind;
}

bool net_is_dense_stack(const net *n) {
  for (const layer *l = n->layers; l < n->layers + n->count; l++)
    if (l->kind->has_branches || l->no_bias || (l->kind->declare_parameters && l->kind != &dense_kind))
      return false;
  return n->frames == 0;
}

bool net_is_causal(const net *n) {
  for (const layer *l = n->layers; l < n->layers + n->count; l++)
    if (l->window.height > 1 && !l->is_causal) return false;
  return true;
}

/* ---- Shapes ---- */

static dt_status check_units(shape s) {
  char text[SHAPE_TEXT_BYTES];
  if ((double)s.channels * s.height * s.width <= NET_MAX_UNITS) return DT_OK;
  return LAYER_REFUSE("a row of %s values is over the limit of %d", shape_format(s, text), NET_MAX_UNITS);
}

void layer_give_flat(const net *n, layer *l, int values) {
  l->out = (shape){values, net_flat(n, l->in).height, 1};
  l->gives_image = n->frames > 0;
}

dt_status layer_check_sequence(const net *n) {
  return n->frames ? DT_OK : LAYER_REFUSE("it works on sequences, so set frames to the length of a row");
}

dt_status layer_check_window(const net *n, const layer *l) {
  const window *w = &l->window;
  if (!l->takes_image)
    return LAYER_REFUSE("it needs an image (rows x height x width, or rows x channels x height x width, "
                        "before any dense or flatten), but its input is flat");
  if (l->is_causal) DT_TRY(layer_check_sequence(n));
  if (!n->frames || (w->stride_y == 1 && (l->is_causal || 2 * w->pad_y + 1 == window_reach_y(w))))
    return DT_OK;
  return LAYER_REFUSE(
      "in a sequence every frame needs an output, so along time the stride must be 1 and the "
      "window either padded by half on both sides, or causal; sizes are time by frequency, as "
      "k=2x3,stride=1x2");
}

dt_status layer_slide_window(const net *n, layer *l, int channels) {
  const window *w = &l->window;
  DT_TRY(layer_check_window(n, l));
  int height = l->in.height + (l->is_causal ? 1 : 2) * w->pad_y, width = l->in.width + 2 * w->pad_x;
  int reach_y = window_reach_y(w), reach_x = (w->width - 1) * w->dilation_x + 1;
  if (reach_y > height || reach_x > width)
    return LAYER_REFUSE("its %dx%d %swindow is larger than its %dx%d input, padding included", reach_y,
                        reach_x, window_is_dilated(w) ? "dilated " : "", height, width);
  l->out = (shape){channels, (height - reach_y) / w->stride_y + 1, (width - reach_x) / w->stride_x + 1};
  return DT_OK;
}

shape net_branch_output(const net *n, const layer *l, int first, int end) {
  shape out = l->in;
  for (int i = first; i < end; i = n->layers[i].end) out = n->layers[i].out;
  return out;
}

/* Wraps the reason why layer `misfit` does not fit in the shapes that led to it, from layer `first` on. */
static dt_status refuse_layer(const net *n, int first, int misfit) {
  enum { LAYERS_SHOWN = 24 };
  char path[(LAYERS_SHOWN + 1) * (LAYER_TEXT_BYTES + SHAPE_TEXT_BYTES + 4)], text[LAYER_TEXT_BYTES],
      size[SHAPE_TEXT_BYTES], name[LAYER_NAME_BYTES];
  int used = snprintf(path, sizeof path, "input %s%s", shape_format(n->layers[first].in, size),
                      misfit - first > LAYERS_SHOWN ? " -> ..." : "");
  for (int i = first; i < misfit; i = n->layers[i].end)
    if (misfit - i <= LAYERS_SHOWN)
      used += snprintf(path + used, sizeof path - (size_t)used, " -> %s %s",
                       layer_format(&n->layers[i], text), shape_format(n->layers[i].out, size));
  return DT_FAIL(DT_BAD_INPUT,
                 "net: layer %s, %s, does not fit: %s. The shapes so far: %s. Change net, or check the data.",
                 net_layer_name(n, misfit, name), layer_format(&n->layers[misfit], text), error_message(),
                 path);
}

static dt_status fit_layer(net *n, layer *l) {
  if (l->kind->output_shape) DT_TRY(l->kind->output_shape(n, l));
  DT_TRY(check_units(l->out));
  l->first_parameter = n->table_count;
  l->parameter_count = 0;
  return l->kind->declare_parameters ? l->kind->declare_parameters(n, l) : DT_OK;
}

/* Fits layers first .. end - 1 to an input, and leaves in `*is_image` whether their output is one. */
static dt_status fit_sequence(net *n, int first, int end, shape in, bool *is_image) {
  for (int i = first; i < end; i = n->layers[i].end) {
    layer *l = &n->layers[i];
    bool by_body = *is_image, by_shortcut = *is_image;
    DT_TRY(fit_sequence(n, i + 1, l->shortcut, in, &by_body));
    DT_TRY(fit_sequence(n, l->shortcut, l->end, in, &by_shortcut));
    l->in = l->out = in;
    l->takes_image = *is_image;
    l->gives_image = by_body && by_shortcut;
    if (fit_layer(n, l) != DT_OK) return refuse_layer(n, first, i);
    in = l->out;
    *is_image = l->gives_image;
  }
  return DT_OK;
}

static dt_status infer(net *n, shape input, int frames) {
  if (input.channels < 1 || input.height < 1 || input.width < 1)
    return DT_FAIL(DT_BAD_INPUT, "the net's input has no values. Check the data.");
  if (check_units(input) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT, "the net's input is too large: %s. Check the data and context.",
                   error_message());
  n->input = input;
  n->frames = frames;
  n->table_count = 0;
  n->parameters = 0;
  DT_TRY(fit_sequence(n, 0, n->count, input, &(bool){frames || shape_is_image(input)}));
  n->outputs = net_flat(n, net_branch_output(n, n->layers, 0, n->count)).channels;
  return DT_OK;
}

dt_status net_infer_shapes(net *n, shape input) { return infer(n, input, 0); }

dt_status net_infer_sequence(net *n, int frames, int width) {
  return infer(n, (shape){1, frames, width}, frames);
}

int64_t net_row_units(const net *n) {
  int64_t units = shape_units(n->input);
  for (int i = 0; i < n->count; i++) units += shape_units(n->layers[i].out);
  return units;
}
