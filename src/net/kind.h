/* A kind of layer is one descriptor, in a file of layers/, and one row of the list here. */
#pragma once

#include "src/net/operators.h"

#include <stdio.h>

/* In the order of the help. */
/* clang-format off */
#define LAYER_KINDS(ROW) \
  ROW(dense_kind) \
  ROW(conv_kind) \
  ROW(upconv_kind) \
  ROW(gru_kind) \
  ROW(avgpool_kind) \
  ROW(maxpool_kind) \
  ROW(stochpool_kind) \
  ROW(batchnorm_kind) \
  ROW(layernorm_kind) \
  ROW(lrn_kind) \
  ROW(dropout_kind) \
  ROW(sigmoid_kind) \
  ROW(tanh_kind) \
  ROW(relu_kind) \
  ROW(leakyrelu_kind) \
  ROW(gelu_kind) \
  ROW(silu_kind) \
  ROW(scale_kind) \
  ROW(flatten_kind) \
  ROW(unflatten_kind) \
  ROW(residual_kind) \
  ROW(resnet_kind)
/* clang-format on */

typedef struct lowering lowering;

/* Reads a part of a layer's text, which it may cut up. */
typedef dt_status layer_reader(layer *l, char *text);

enum { LAYER_MAX_OPTIONS = 8 };

/* A function that a kind has no need of is NULL. It needs `lower` and `to_graph`, or else `expand`. */
struct layer_kind {
  const char *name;
  const char *usage; /* "dense:N"; the name unless given */
  const char *help;

  /* Its text is `name[:argument][,option=value ...]`, or with branches `name( BODY [| SHORTCUT] )`. */
  layer_reader *read_argument;
  const char *default_argument; /* NULL where there must be one */
  struct {
    const char *name;
    layer_reader *read;
  } options[LAYER_MAX_OPTIONS], flag; /* that is written without a value */
  bool has_branches;
  dt_status (*check)(const layer *l);                          /* once all is read */
  void (*format)(const layer *l, char text[LAYER_TEXT_BYTES]); /* appends what follows the name */
  /* Of a shorthand, which no net holds: writes the layers that are read in its place. */
  void (*expand)(const layer *l, FILE *text);

  /* Changes `out` and `gives_image`, which start as the input's. The layers inside it have their shapes. */
  dt_status (*output_shape)(const net *n, layer *l);
  dt_status (*declare_parameters)(net *n, layer *l);

  /* Appends its stages, or joins the one before. */
  void (*lower)(lowering *self, const layer *l);
  bool is_elementwise;        /* it takes units in any order */
  activation_kind activation; /* for lower_activation */

  /* Appends ONNX's operators for it, as it evaluates, and returns what they make of the value `x`. */
  int (*to_graph)(net_graph *g, const layer *l, int x);
};

#define LAYER_KIND_DECLARATION(kind) extern const layer_kind kind;
LAYER_KINDS(LAYER_KIND_DECLARATION)

extern const layer_kind *const layer_kinds[]; /* ends with NULL */

static inline const char *layer_usage(const layer_kind *kind) {
  return kind->usage ? kind->usage : kind->name;
}

/* ---- For descriptors: text (syntax.c) ---- */

#define LAYER_REFUSE(...) DT_FAIL(DT_BAD_INPUT, __VA_ARGS__)

/* Says how the layer is written. */
dt_status layer_refuse_spelling(const layer *l);

/* `what` names the value in a refusal. */
dt_status layer_read_size(const char *text, const char *what, int least, int most, int *size);
/* "3", or height by width as "3x2". */
dt_status layer_read_pair(char *text, const char *what, int least, int *y, int *x);
layer_reader layer_read_width, layer_read_stride, layer_read_pad, layer_read_bias;

void layer_append(char text[LAYER_TEXT_BYTES], const char *format, ...) __attribute__((format(printf, 2, 3)));
void layer_format_width(const layer *l, char text[LAYER_TEXT_BYTES]);
void layer_append_pair(char text[LAYER_TEXT_BYTES], const char *prefix, int y, int x);
/* The stride, unless it is the default one, and the pad, unless that is 0. */
void layer_append_travel(char text[LAYER_TEXT_BYTES], const window *w, int stride_y, int stride_x);

/* ---- For descriptors: shapes and parameters (shapes.c, parameters.c) ---- */

/* The values of a shape as channels: those of the row, or in a sequence of each frame. */
static inline shape net_flat(const net *n, shape s) { return shape_flat(s, n->frames ? n->frames : 1); }

/* Makes the output that many flat values. */
void layer_give_flat(const net *n, layer *l, int values);

/* Refuses an input that l->window cannot slide over, or in a sequence a window that changes the frames. */
dt_status layer_check_window(const net *n, const layer *l);
/* The same, and then the window's output, with so many channels. */
dt_status layer_slide_window(const net *n, layer *l, int channels);

dt_status layer_check_sequence(const net *n);

/* What the layers first .. end - 1 inside `l` make of its input. */
shape net_branch_output(const net *n, const layer *l, int first, int end);

/* Appends `p` to the table, given its name, role, start, rank and dims. */
dt_status net_declare(net *n, layer *l, parameter p);
/* A matrix `weight` of these dimensions, and unless l->no_bias a `bias` for each output channel. */
dt_status net_declare_weight_and_bias(net *n, layer *l, int rank, const int64_t *dims);

/* ---- For descriptors: stages (lower.c) ---- */

struct lowering {
  const net *net;
  net_stages *result;
  shape input; /* as the backend gets it */
  int value;   /* the stage that holds what the layers so far make, or NET_INPUT */
  bool open;   /* nothing else reads that, so an activation or a dropout may still join it */
};

/* Appends a stage from the value to l->out, with the layer's window and parameters. */
stage *lower_operation(lowering *self, const layer *l, stage_kind kind);
/* The same for an operation that goes by channel, to which a `flatten` before it matters. */
stage *lower_by_channel(lowering *self, const layer *l, stage_kind kind);
/* Appends a stage that only copies the value, for an activation or a dropout to join. */
stage *lower_copy(lowering *self, const layer *l);
/* Lowers layers first .. end - 1, from the value on. */
void lower_sequence(lowering *self, int first, int end);
/* `flatten` moves nothing, as a dense stage reads an image in place. This does move the value, unless it has
 * the shape `wanted`. One of the two is flat. */
void lower_to_shape(lowering *self, const layer *l, shape wanted);

/* ---- For descriptors: ONNX (export.c, and operators.h) ---- */

/* Appends layers first .. end - 1. `*is_image` is about `x`, and then about the result. */
int graph_sequence(net_graph *g, int first, int end, int x, bool *is_image);
