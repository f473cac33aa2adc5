/* torch.nn.Linear: y = x weight' + bias. */
#include "src/net/kind.h"

static void format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  layer_append(text, ":%d%s", l->width, l->no_bias ? ",bias=false" : "");
}

static dt_status output_shape(const net *n, layer *l) {
  layer_give_flat(n, l, l->width);
  return DT_OK;
}

static dt_status declare_parameters(net *n, layer *l) {
  return net_declare_weight_and_bias(n, l, 2, (int64_t[]){l->width, net_flat(n, l->in).channels});
}

static void lower(lowering *self, const layer *l) { lower_operation(self, l, STAGE_DENSE); }

static int to_graph(net_graph *g, const layer *l, int x) {
  int tensors[2] = {0};
  graph_parameters(g, l, tensors);
  x = graph_flat_input(g, l, x);
  int y = GRAPH_OP(g, "Gemm", {x, tensors[0], tensors[1]}, .attributes = {INT_ATTRIBUTE("transB", 1)});
  return graph_flat_output(g, l, y);
}

const layer_kind dense_kind = {
    .name = "dense",
    .usage = "dense:N[,bias=false]",
    .help = "N outputs. An image is flattened in channel, row, column order. In a sequence it acts on each "
            "frame.",
    .read_argument = layer_read_width,
    .options = {{"bias", layer_read_bias}},
    .format = format,
    .output_shape = output_shape,
    .declare_parameters = declare_parameters,
    .lower = lower,
    .to_graph = to_graph,
};
