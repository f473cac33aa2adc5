/* torch.nn.GRU, of one layer. The input's share of the gates needs no earlier frame, so it is a dense stage,
 * and the recurrence (kernels/gru.h) a second. */
#include "kernels/gru.h"
#include "src/net/kind.h"

static dt_status output_shape(const net *n, layer *l) {
  DT_TRY(layer_check_sequence(n));
  if ((double)GRU_GATES * l->width * n->frames > NET_MAX_UNITS)
    return LAYER_REFUSE("its gates are over the limit of %d values a row", NET_MAX_UNITS);
  layer_give_flat(n, l, l->width);
  return DT_OK;
}

static dt_status declare_pair(net *n, layer *l, const char *weight, const char *bias, int inputs) {
  int gates = GRU_GATES * l->width;
  DT_TRY(net_declare(n, l,
                     (parameter){.name = weight,
                                 .role = PARAMETER_MATRIX,
                                 .start = START_RANDOM,
                                 .rank = 2,
                                 .dims = {gates, inputs}}));
  return net_declare(
      n, l,
      (parameter){.name = bias, .role = PARAMETER_VECTOR, .start = START_ZERO, .rank = 1, .dims = {gates}});
}

static dt_status declare_parameters(net *n, layer *l) {
  DT_TRY(declare_pair(n, l, "weight_ih_l0", "bias_ih_l0", net_flat(n, l->in).channels));
  return declare_pair(n, l, "weight_hh_l0", "bias_hh_l0", l->width);
}

/* Each stage has a weight and a bias. */
static void lower(lowering *self, const layer *l) {
  stage *gates = lower_operation(self, l, STAGE_DENSE);
  gates->out.channels *= GRU_GATES;
  stage *recurrence = lower_operation(self, l, STAGE_GRU);
  gates->parameter_count = recurrence->parameter_count = 2;
  recurrence->first_parameter += 2;
}

/* A parameter with its gates in ONNX's order, and an axis in front for the one direction. */
static int graph_gates(net_graph *g, const layer *l, int x, bool is_matrix) {
  int gates = GRU_GATES * l->width;
  x = GRAPH_OP(g, "Reshape", {x, GRAPH_INTS(g, GRU_GATES, -1)});
  x = GRAPH_OP(g, "Gather", {x, GRAPH_INTS(g, GRU_UPDATE, GRU_RESET, GRU_NEW)});
  return GRAPH_OP(g, "Reshape", {x, is_matrix ? GRAPH_INTS(g, 1, gates, -1) : GRAPH_INTS(g, 1, gates)});
}

static int to_graph(net_graph *g, const layer *l, int x) {
  int p[4] = {0}; /* the input's weight and bias, and the state's */
  graph_parameters(g, l, p);
  for (int i = 0; i < 4; i++) p[i] = graph_gates(g, l, p[i], i % 2 == 0);
  int biases = GRAPH_OP(g, "Concat", {p[1], p[3]}, .attributes = {INT_ATTRIBUTE("axis", 1)});
  x = graph_flat_input(g, l, x);
  x = GRAPH_OP(g, "Unsqueeze", {x, GRAPH_INTS(g, 1)}); /* a batch of one sentence */
  int length = 0, start = 0;
  if (net_is_causal(g->net)) {
    length = GRAPH_OP(g, "Shape", {x}, .attributes = {INT_ATTRIBUTE("end", 1)});
    length = GRAPH_OP(g, "Cast", {length}, .attributes = {INT_ATTRIBUTE("to", GRAPH_INT32)});
    start = graph_recall(g, l->width);
    start = GRAPH_OP(g, "Reshape", {start, GRAPH_INTS(g, 1, 1, l->width)});
  }
  int y = GRAPH_OP(
      g, "GRU", {x, p[0], p[2], biases, length, start},
      .attributes = {INT_ATTRIBUTE("hidden_size", l->width), INT_ATTRIBUTE("linear_before_reset", 1)});
  if (start) graph_remember(g, graph_last(g, y, 0, 1));
  return graph_flat_output(g, l, y);
}

const layer_kind gru_kind = {
    .name = "gru",
    .usage = "gru:N",
    .help = "In a sequence, torch.nn.GRU with N units over each frame's values. It starts a row from zero.",
    .read_argument = layer_read_width,
    .format = layer_format_width,
    .output_shape = output_shape,
    .declare_parameters = declare_parameters,
    .lower = lower,
    .to_graph = to_graph,
};
