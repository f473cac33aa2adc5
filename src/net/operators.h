/* A net as a graph of ONNX's operators, in plain values. Each kind of layer appends its own (`to_graph` in
 * kind.h), and src/onnx/ writes the file.
 *
 * A *value* is the index of the node that makes it, and 0 is none. Rows are [N][C][H][W] while the net's are
 * images, and else [N][C]. A sentence is one image, [1][C][N][W], whose flat rows are its frames. A failure
 * is kept in the graph's status, and gives the value 0. */
#pragma once

#include "src/net/net.h"

enum { GRAPH_OPSET = 17, GRAPH_MAX_INPUTS = 6, GRAPH_MAX_ATTRIBUTES = 5, GRAPH_MAX_INTS = 4 };

/* By ONNX's numbers. */
typedef enum { GRAPH_FLOAT = 1, GRAPH_INT32 = 6, GRAPH_INT64 = 7, GRAPH_DOUBLE = 11 } graph_type;

typedef struct {
  const char *name;
  enum { ATTRIBUTE_FLOAT, ATTRIBUTE_INT, ATTRIBUTE_INTS } kind;
  float number;
  int64_t ints[GRAPH_MAX_INTS];
  size_t count;
} graph_attribute;

#define INT64S(...) (sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define FLOAT_ATTRIBUTE(key, value)                                                                          \
  { .name = (key), .kind = ATTRIBUTE_FLOAT, .number = (float)(value) }
#define INT_ATTRIBUTE(key, value)                                                                            \
  {                                                                                                          \
    .name = (key), .kind = ATTRIBUTE_INT, .ints = { value }                                                  \
  }
#define INTS_ATTRIBUTE(key, ...)                                                                             \
  { .name = (key), .kind = ATTRIBUTE_INTS, .ints = {__VA_ARGS__}, .count = INT64S(__VA_ARGS__) }
#define WINDOW_ATTRIBUTES(l)                                                                                 \
  INTS_ATTRIBUTE("kernel_shape", (l)->window.height, (l)->window.width),                                     \
      INTS_ATTRIBUTE("strides", (l)->window.stride_y, (l)->window.stride_x),                                 \
      INTS_ATTRIBUTE("pads", (l)->is_causal ? 0 : (l)->window.pad_y, (l)->window.pad_x,                      \
                     (l)->is_causal ? 0 : (l)->window.pad_y, (l)->window.pad_x)

/* An operator, a constant, or with neither `op` nor `values` an input of the graph. */
typedef struct {
  char name[LAYER_NAME_BYTES]; /* of its value */

  const char *op;
  int inputs[GRAPH_MAX_INPUTS];
  graph_attribute attributes[GRAPH_MAX_ATTRIBUTES];

  graph_type type;
  size_t rank, bytes;
  int64_t dims[PARAMETER_MAX_RANK];
  void *values;
  bool owns_values;
} graph_node;

/* Start it with its net and parameters, and zeros. */
typedef struct {
  const net *net;
  float *parameters;
  graph_node *nodes; /* [1 .. count], each after its inputs */
  int count, capacity;
  int state, next_state; /* the input and the output that carry a causal net's memory, as one vector; or 0 */
  dt_status status;
} net_graph;

void net_graph_free(net_graph *g);

/* Appends a node, and names it unless it has a name. */
int graph_append(net_graph *g, const graph_node *node);

/* `GRAPH_OP(g, "Add", {a, b})`, and perhaps `.attributes = {...}` after the inputs. Arguments are evaluated
 * in no set order, so at most one of them may append. */
#define GRAPH_OP(g, type, ...) graph_append((g), &(graph_node){.op = (type), .inputs = __VA_ARGS__})

/* Constants, which are copied: a vector, or with a `count` of 0 a scalar. */
int graph_constant(net_graph *g, graph_type type, size_t count, const void *values);
#define GRAPH_INTS(g, ...) graph_constant((g), GRAPH_INT64, INT64S(__VA_ARGS__), (int64_t[]){__VA_ARGS__})

/* `op` on a value and one float. */
int graph_with_number(net_graph *g, const char *op, int x, double number);

/* Fills `values` with the layer's parameters, in the table's order and under their own names. */
void graph_parameters(net_graph *g, const layer *l, int *values);

/* The next so many values of the state, as the layer left them in the last call. It then keeps as many, of
 * any shape, for the next call. */
int graph_recall(net_graph *g, int64_t count);
void graph_remember(net_graph *g, int x);

/* The last so many along an axis. */
int graph_last(net_graph *g, int x, int axis, int count);

/* Flat rows as images of this shape, and back. */
int graph_as_images(net_graph *g, int x, shape s);
int graph_flatten(net_graph *g, int x);

/* Around a layer that works on flat rows. */
int graph_flat_input(net_graph *g, const layer *l, int x);
int graph_flat_output(net_graph *g, const layer *l, int y);
