/* A net: its layers, their shapes, its table of parameters, and the stages that a backend runs for it.
 *
 * Plain values: nothing here needs freeing unless it says so. */
#pragma once

#include "base/error.h"
#include "kernels/stage.h"

enum {
  NET_MAX_LAYERS = 1024,   /* those inside others included */
  NET_MAX_DEPTH = 8,       /* of layers inside each other */
  NET_MAX_WIDTH = 1 << 20, /* a dense layer's outputs, a convolution's maps */
  NET_MAX_WINDOW = 4096,   /* k, stride, pad and dilation */
  NET_MAX_UNITS = 1 << 26, /* values in one row, at any layer */
  NET_MAX_PARAMETERS = 2000000000,
  NET_MAX_TENSORS = 2 * NET_MAX_LAYERS,
  LAYER_TEXT_BYTES = 128,
  LAYER_NAME_BYTES = 16 * (NET_MAX_DEPTH + 2),
  NET_TEXT_BYTES = NET_MAX_LAYERS * LAYER_TEXT_BYTES,
  SHAPE_TEXT_BYTES = 40,
};

typedef struct layer_kind layer_kind; /* kind.h */

typedef struct {
  const layer_kind *kind;
  int width;      /* dense: outputs; conv: maps */
  window window;  /* convolutions and pools */
  bool is_global; /* a pool's window is the whole map */
  int groups;     /* conv */
  bool is_causal; /* conv: window.pad_y is all on the past side */
  response_norm lrn;
  double number;      /* dropout's rate, or an activation's argument */
  bool scale_in_test; /* dropout scales down in evaluation, not up in training */
  bool no_bias;

  /* A net lists its layers in the order of their text. Those of a layer's body follow it, up to `shortcut`,
   * and then those of its shortcut, up to `end`. For a plain layer both are its own index plus one. */
  int shortcut, end;

  /* From net_infer_shapes. A flat row of n values is {n, 1, 1}, and so is an image of one pixel. In a
   * sequence all are images, and a flat frame makes one {n, T, 1}. */
  shape in, out;
  bool takes_image, gives_image;
  int first_parameter, parameter_count; /* its rows of the table */
} layer;

typedef struct {
  layer layers[NET_MAX_LAYERS];
  int count;

  /* From net_infer_shapes. */
  shape input;
  int frames;  /* T, if rows are sequences; else 0 */
  int outputs; /* of a row, or of each frame of a sequence */
  parameter table[NET_MAX_TENSORS];
  int table_count;
  size_t parameters; /* the values of all the table's tensors */
} net;

static inline bool shape_is_image(shape s) { return s.height > 1 || s.width > 1; }

/* ---- Text ---- */

/* Reads the value of the key `net`. A net has at least one layer with parameters. */
dt_status net_parse(const char *text, net *result);

/* The shortest spelling, which net_parse reads back to the same net. */
void net_format(const net *n, char text[NET_TEXT_BYTES]);

/* One layer of that, without the layers inside it. Returns `text`. */
const char *layer_format(const layer *l, char text[LAYER_TEXT_BYTES]);

/* Its name in a torch.nn.Sequential: "3", or "3.body.0" inside another. Returns `name`. */
const char *net_layer_name(const net *n, int index, char name[LAYER_NAME_BYTES]);

/* "3.body.0.weight". Returns `name`. */
const char *net_parameter_name(const net *n, const parameter *p, char name[LAYER_NAME_BYTES]);

/* "784" or "6x24x24". Returns `text`. */
const char *shape_format(shape s, char text[SHAPE_TEXT_BYTES]);

/* Whether the outputs come straight from a sigmoid. */
bool net_ends_in_sigmoid(const net *n);

/* Whether it is a plain chain whose only parameters are dense layers' weights and biases: what BPtrain's and
 * the flat formats can hold. */
bool net_is_dense_stack(const net *n);

/* ---- Shapes and parameters. The functions after this one need them. ---- */

/* `input` is a whole row as the net sees it, context and noise estimate included. A layer that does not fit
 * is refused, with the shapes so far. */
dt_status net_infer_shapes(net *n, shape input);

/* The same for sequences (kernels/sequence.h) of `frames` frames of `width` values. Only the shapes' heights
 * depend on `frames`, so the same parameters serve any length. */
dt_status net_infer_sequence(net *n, int frames, int width);

/* Whether no frame of a sequence's output depends on a later frame of its input. */
bool net_is_causal(const net *n);

/* The layer's parameter of this name, or NULL. */
const parameter *layer_parameter(const net *n, const layer *l, const char *name);

/* The values of its own parameters together. */
size_t layer_parameter_values(const net *n, const layer *l);

/* Takes the key `freeze`: marks the parameters of the first so many positions, or if it is negative of all
 * but the last so many. Refuses to leave nothing to train. */
dt_status net_freeze(net *n, int positions);

/* The values that a row takes up on its way through: the input and every layer's output. */
int64_t net_row_units(const net *n);

/* Logs a line for each layer: its output's shape and its parameter count. */
void net_log_table(const net *n);

/* Fills n->parameters values: weights uniform within gain * sqrt(6 / (fan in + fan out)), which depend only
 * on the seed, the layer's index and its shape, and their biases equal to `bias`. Normalisation starts as in
 * PyTorch. */
void net_initialize(const net *n, uint64_t seed, double gain, double bias, float *values);

/* Whether a batchnorm directly follows a dense layer or a convolution. */
bool net_can_fold(const net *n);

/* A net that evaluates alike, with each such batchnorm folded into those weights. Free its values with
 * free(). */
dt_status net_fold(const net *n, const float *values, net *result, float **result_values);

/* ---- Stages ---- */

typedef struct {
  stage stages[2 * NET_MAX_LAYERS + 1]; /* each layer's own, and a copy before or after it */
  int count;
  dropout input_dropout; /* for gather_spec */
} net_stages;

/* Fuses each operation with the activation and the dropout that follow it, as plan_spec wants them. */
void net_lower(const net *n, net_stages *result);

/* gather_spec's `columns` for those stages, given files that hold an image as (channel, y, x) or, with
 * `channels_last`, as (y, x, channel). NULL where the order is right already; else free it with free(). */
dt_status net_gather_columns(const net *n, bool channels_last, int32_t **columns);
