/* From layers to stages. A stage is dropout(activation(operation(input))), so layers in that order share one,
 * and any other order takes a STAGE_COPY. */
#include "base/memory.h"
#include "src/net/net.h"

#include <math.h>

static shape flattened(shape s) { return (shape){shape_units(s), 1, 1}; }

/* Whether the backend gets the input as an image. A net that starts with a dense layer gets it flat. */
static bool takes_image(const net *n) {
  const layer *l = n->layers;
  while (!layer_has_weights(l) && !layer_is_pool(l)) l++;
  return l->kind != LAYER_DENSE;
}

static stage *append(net_stages *result, stage_kind kind, shape in, shape out, int position) {
  stage *s = &result->stages[result->count++];
  *s = (stage){.kind = kind, .in = in, .out = out, .layer = position};
  return s;
}

static dropout lower_dropout(const layer *l, int position) {
  return (dropout){.threshold = (uint32_t)lround(l->rate * 65536),
                   .train_scale = l->scale_in_test ? 1 : (float)(1 / (1 - l->rate)),
                   .eval_scale = l->scale_in_test ? (float)(1 - l->rate) : 1,
                   .layer = position};
}

/* `units` is the shape that the backend has at this point: `flatten` moves nothing. */
static void lower_layer(net_stages *result, const layer *l, int position, shape units) {
  static const stage_kind operations[LAYER_KIND_COUNT] = {[LAYER_DENSE] = STAGE_DENSE,
                                                          [LAYER_CONV] = STAGE_CONV,
                                                          [LAYER_AVGPOOL] = STAGE_AVGPOOL,
                                                          [LAYER_MAXPOOL] = STAGE_MAXPOOL,
                                                          [LAYER_STOCHPOOL] = STAGE_STOCHPOOL};
  static const activation activations[LAYER_KIND_COUNT] = {
      [LAYER_SIGMOID] = ACTIVATION_SIGMOID, [LAYER_TANH] = ACTIVATION_TANH, [LAYER_RELU] = ACTIVATION_RELU};
  stage *last = result->count > 0 ? &result->stages[result->count - 1] : NULL;

  if (layer_has_weights(l) || layer_is_pool(l)) {
    append(result, operations[l->kind], units, l->out, position)->window = l->window;
  } else if (l->kind == LAYER_DROPOUT) {
    dropout mask = lower_dropout(l, position), *slot = last ? &last->dropout : &result->input_dropout;
    if (mask.threshold == 0) return;
    if (slot->threshold != 0) slot = &append(result, STAGE_COPY, units, units, position)->dropout;
    *slot = mask;
  } else if (l->kind != LAYER_FLATTEN) {
    if (!last || last->activation != ACTIVATION_NONE || last->dropout.threshold != 0)
      last = append(result, STAGE_COPY, units, units, position);
    last->activation = activations[l->kind];
  }
}

/* The loss wants a last stage with a flat output and no dropout. */
static void end_flat(net_stages *result, int position) {
  stage *last = &result->stages[result->count - 1];
  bool drops = last->dropout.threshold != 0;
  if (!drops && !shape_is_image(last->out)) return;
  stage *copy = append(result, STAGE_COPY, last->out, flattened(last->out), position);
  if (drops) return;
  /* The activation stays last, where LOSS_BCE looks for its sigmoid. */
  copy->activation = last->activation;
  last->activation = ACTIVATION_NONE;
}

void net_lower(const net *n, net_stages *result) {
  result->count = 0;
  result->input_dropout = (dropout){0};
  shape input = takes_image(n) ? n->input : flattened(n->input);
  for (int i = 0; i < n->count; i++)
    lower_layer(result, &n->layers[i], i, result->count > 0 ? result->stages[result->count - 1].out : input);
  end_flat(result, n->count - 1);
}

dt_status net_gather_columns(const net *n, bool channels_last, int32_t **columns) {
  /* Stages want an image as (y, x, channel), and a flat input in PyTorch's (channel, y, x) order. */
  int channels = n->input.channels, pixels = n->input.height * n->input.width;
  *columns = NULL;
  if (channels == 1 || pixels == 1 || takes_image(n) == channels_last) return DT_OK;
  DT_TRY(DT_NEW(*columns, (size_t)shape_units(n->input)));
  for (int channel = 0; channel < channels; channel++)
    for (int pixel = 0; pixel < pixels; pixel++) {
      int planar = channel * pixels + pixel, interleaved = pixel * channels + channel;
      if (channels_last)
        (*columns)[planar] = interleaved;
      else
        (*columns)[interleaved] = planar;
    }
  return DT_OK;
}
