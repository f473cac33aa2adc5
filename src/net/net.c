/* Shapes, parameters and initial weights. */
#include "src/net/net.h"

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

bool net_ends_in_sigmoid(const net *n) {
  int last = n->count - 1;
  while (last > 0 && n->layers[last].kind == LAYER_FLATTEN) last--;
  return n->layers[last].kind == LAYER_SIGMOID;
}

static dt_status check_units(shape s) {
  char text[SHAPE_TEXT_BYTES];
  if ((double)s.channels * s.height * s.width <= NET_MAX_UNITS) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "a row of %s values is over the limit of %d", shape_format(s, text),
                 NET_MAX_UNITS);
}

static dt_status slide_window(layer *l, bool is_image) {
  const window *w = &l->window;
  if (!is_image)
    return DT_FAIL(DT_BAD_INPUT,
                   "it needs an image (rows x height x width, or rows x channels x height x width, "
                   "before any dense or flatten), but its input is flat");
  int height = l->in.height + 2 * w->pad_y, width = l->in.width + 2 * w->pad_x;
  if (w->height > height || w->width > width)
    return DT_FAIL(DT_BAD_INPUT, "its %dx%d window is larger than its %dx%d input, padding included",
                   w->height, w->width, height, width);
  l->out = (shape){l->kind == LAYER_CONV ? l->width : l->in.channels, (height - w->height) / w->stride_y + 1,
                   (width - w->width) / w->stride_x + 1};
  return check_units(l->out);
}

static int64_t fan_in(const layer *l) {
  return l->kind == LAYER_CONV ? (int64_t)l->in.channels * l->window.height * l->window.width
                               : shape_units(l->in);
}

/* Fills in `out` and `weights`, given `in` and `offset`. */
static dt_status fit_layer(layer *l, bool is_image) {
  l->out = l->in;
  l->weights = 0;
  if (l->kind == LAYER_CONV || layer_is_pool(l)) DT_TRY(slide_window(l, is_image));
  if (l->kind == LAYER_DENSE) l->out = (shape){l->width, 1, 1};
  if (l->kind == LAYER_FLATTEN) l->out = (shape){shape_units(l->in), 1, 1};
  if (!layer_has_weights(l)) return DT_OK;
  if ((double)l->offset + ((double)fan_in(l) + 1) * l->width > NET_MAX_PARAMETERS)
    return DT_FAIL(DT_BAD_INPUT, "it takes the net over the limit of %d parameters", NET_MAX_PARAMETERS);
  l->weights = (size_t)fan_in(l) * (size_t)l->width;
  return DT_OK;
}

/* Wraps the reason why layer `misfit` does not fit in the shapes that led to it. */
static dt_status refuse_layer(const net *n, int misfit) {
  enum { LAYERS_SHOWN = 24 };
  char path[(LAYERS_SHOWN + 1) * (LAYER_TEXT_BYTES + SHAPE_TEXT_BYTES + 4)], name[LAYER_TEXT_BYTES],
      size[SHAPE_TEXT_BYTES];
  int first = misfit > LAYERS_SHOWN ? misfit - LAYERS_SHOWN : 0;
  int used =
      snprintf(path, sizeof path, "input %s%s", shape_format(n->input, size), first > 0 ? " -> ..." : "");
  for (int i = first; i < misfit; i++)
    used += snprintf(path + used, sizeof path - (size_t)used, " -> %s %s", layer_format(&n->layers[i], name),
                     shape_format(n->layers[i].out, size));
  return DT_FAIL(DT_BAD_INPUT,
                 "net: layer %d, %s, does not fit: %s. The shapes so far: %s. Change net, or check the data.",
                 misfit, layer_format(&n->layers[misfit], name), error_message(), path);
}

dt_status net_infer_shapes(net *n, shape input) {
  if (input.channels < 1 || input.height < 1 || input.width < 1)
    return DT_FAIL(DT_BAD_INPUT, "the net's input has no values. Check the data.");
  if (check_units(input) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT, "the net's input is too large: %s. Check the data and context.",
                   error_message());
  n->input = input;
  n->parameters = 0;
  bool is_image = shape_is_image(input);
  for (int i = 0; i < n->count; i++) {
    layer *l = &n->layers[i];
    l->in = i == 0 ? input : n->layers[i - 1].out;
    l->offset = n->parameters;
    if (fit_layer(l, is_image) != DT_OK) return refuse_layer(n, i);
    n->parameters += layer_parameters(l);
    if (l->kind == LAYER_DENSE || l->kind == LAYER_FLATTEN) is_image = false;
  }
  n->outputs = shape_units(n->layers[n->count - 1].out);
  return DT_OK;
}

int64_t net_row_units(const net *n) {
  int64_t units = shape_units(n->input);
  for (int i = 0; i < n->count; i++) units += shape_units(n->layers[i].out);
  return units;
}

void net_log_table(const net *n) {
  char name[LAYER_TEXT_BYTES], size[SHAPE_TEXT_BYTES], count[NUMBER_TEXT_BYTES];
  int width = (int)strlen("layer");
  for (int i = 0; i < n->count; i++) {
    int length = (int)strlen(layer_format(&n->layers[i], name));
    if (length > width) width = length;
  }
  log_info("     %-*s %12s %13s", width, "layer", "output", "parameters");
  log_info("     %-*s %12s", width, "input", shape_format(n->input, size));
  for (int i = 0; i < n->count; i++) {
    const layer *l = &n->layers[i];
    log_info("%3d  %-*s %12s %13s", i, width, layer_format(l, name), shape_format(l->out, size),
             text_from_count(layer_parameters(l), count));
  }
  log_info("     %-*s %12s %13s", width, "total", "", text_from_count(n->parameters, count));
}

int layer_weight_dimensions(const layer *l, int64_t dimensions[4]) {
  dimensions[0] = l->width;
  dimensions[1] = l->kind == LAYER_CONV ? l->in.channels : shape_units(l->in);
  dimensions[2] = l->window.height;
  dimensions[3] = l->window.width;
  return l->kind == LAYER_CONV ? 4 : 2;
}

/* Weight i, in PyTorch's order, takes word i % 4 of block i / 4. */
static void draw_weights(uint64_t seed, int position, float bound, float *weights, size_t count) {
  for (size_t first = 0; first < count; first += 4) {
    random_block block =
        random_philox(seed, (uint32_t)(first / 4), 0, 0, RANDOM_TAG(RANDOM_WEIGHTS, position));
    for (size_t i = first; i < first + 4 && i < count; i++)
      weights[i] = (2 * random_fraction(block.word[i % 4]) - 1) * bound;
  }
}

void net_initialize(const net *n, uint64_t seed, double gain, double bias, float *parameters) {
  for (int i = 0; i < n->count; i++) {
    const layer *l = &n->layers[i];
    if (!layer_has_weights(l)) continue;
    double fan_out = (double)l->width * (l->kind == LAYER_CONV ? l->window.height * l->window.width : 1);
    float *weights = parameters + l->offset, *biases = weights + l->weights;
    draw_weights(seed, i, (float)(gain * sqrt(6 / ((double)fan_in(l) + fan_out))), weights, l->weights);
    for (int unit = 0; unit < l->width; unit++) biases[unit] = (float)bias;
  }
}
