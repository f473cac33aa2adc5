/* A net: its layers, their shapes, its initial weights, and the stages that a backend runs for it.
 *
 * Plain values: nothing here needs freeing unless it says so. */
#pragma once

#include "base/error.h"
#include "kernels/stage.h"

enum {
  NET_MAX_LAYERS = 256,
  NET_MAX_WIDTH = 1 << 20, /* a dense layer's outputs, a convolution's maps */
  NET_MAX_WINDOW = 4096,   /* k, stride and pad */
  NET_MAX_UNITS = 1 << 26, /* values in one row, at any layer */
  NET_MAX_PARAMETERS = 2000000000,
  LAYER_TEXT_BYTES = 64,
  NET_TEXT_BYTES = NET_MAX_LAYERS * LAYER_TEXT_BYTES,
  SHAPE_TEXT_BYTES = 40,
};

typedef enum {
  LAYER_DENSE,
  LAYER_CONV,
  LAYER_AVGPOOL,
  LAYER_MAXPOOL,
  LAYER_STOCHPOOL,
  LAYER_DROPOUT,
  LAYER_SIGMOID,
  LAYER_TANH,
  LAYER_RELU,
  LAYER_FLATTEN,
  LAYER_KIND_COUNT,
} layer_kind;

typedef struct {
  layer_kind kind;
  int width;          /* dense: outputs; conv: maps */
  window window;      /* convolutions and pools */
  double rate;        /* dropout */
  bool scale_in_test; /* dropout scales down in evaluation, not up in training */

  /* From net_infer_shapes. A flat row of n values is {n, 1, 1}. */
  shape in, out;
  /* Its part of the net's parameters, which are one float array: for each weighted layer, the weights as
   * PyTorch shapes them and then `width` biases. Zero weights for the other layers. */
  size_t offset, weights;
} layer;

typedef struct {
  layer layers[NET_MAX_LAYERS];
  int count;

  /* From net_infer_shapes. */
  shape input;
  int outputs;
  size_t parameters;
} net;

static inline bool layer_has_weights(const layer *l) {
  return l->kind == LAYER_DENSE || l->kind == LAYER_CONV;
}

static inline bool layer_is_pool(const layer *l) {
  return l->kind == LAYER_AVGPOOL || l->kind == LAYER_MAXPOOL || l->kind == LAYER_STOCHPOOL;
}

/* Its weights and biases together. */
static inline size_t layer_parameters(const layer *l) {
  return layer_has_weights(l) ? l->weights + (size_t)l->width : 0;
}

static inline bool shape_is_image(shape s) { return s.height > 1 || s.width > 1; }

/* ---- Text ---- */

/* Reads the value of the key `net`. A net has at least one weighted layer. */
dt_status net_parse(const char *text, net *result);

/* The shortest spelling, which net_parse reads back to the same net. */
void net_format(const net *n, char text[NET_TEXT_BYTES]);

/* One layer of that. Returns `text`. */
const char *layer_format(const layer *l, char text[LAYER_TEXT_BYTES]);

/* How a kind of layer is written, for help: "dense:N". */
const char *layer_usage(layer_kind kind);

/* "784" or "6x24x24". Returns `text`. */
const char *shape_format(shape s, char text[SHAPE_TEXT_BYTES]);

/* Whether the outputs come straight from a sigmoid. */
bool net_ends_in_sigmoid(const net *n);

/* ---- Shapes. The functions after this one need them. ---- */

/* `input` is a whole row as the net sees it, context and noise estimate included. A layer that does not fit
 * is refused, with the shapes so far. */
dt_status net_infer_shapes(net *n, shape input);

/* The values that a row takes up on its way through: the input and every layer's output. */
int64_t net_row_units(const net *n);

/* Logs a line for each layer: its output's shape and its parameter count. */
void net_log_table(const net *n);

/* A weighted layer's tensor: [out][in] or [out][in][y][x]. Returns the count of dimensions. */
int layer_weight_dimensions(const layer *l, int64_t dimensions[4]);

/* Fills n->parameters values: weights uniform within gain * sqrt(6 / (fan in + fan out)), which depend only
 * on the seed, the layer's position and its shape, and biases equal to `bias`. */
void net_initialize(const net *n, uint64_t seed, double gain, double bias, float *parameters);

/* ---- Stages ---- */

typedef struct {
  stage stages[NET_MAX_LAYERS + 1];
  int count;
  dropout input_dropout; /* for gather_spec */
} net_stages;

/* Fuses each operation with the activation and the dropout that follow it, as plan_spec wants them. */
void net_lower(const net *n, net_stages *result);

/* gather_spec's `columns` for those stages, given files that hold an image as (channel, y, x) or, with
 * `channels_last`, as (y, x, channel). NULL where the order is right already; else free it with free(). */
dt_status net_gather_columns(const net *n, bool channels_last, int32_t **columns);
