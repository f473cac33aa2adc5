/* torch.nn.Flatten and Unflatten: of a row, or in a sequence of each frame. */
#include "src/net/kind.h"

static dt_status output_shape(const net *n, layer *l) {
  layer_give_flat(n, l, net_flat(n, l->in).channels);
  return DT_OK;
}

/* The values move only once a layer needs that: see lower_to_shape. */
static void lower(lowering *self, const layer *l) { (void)self, (void)l; }

static int to_graph(net_graph *g, const layer *l, int x) {
  return graph_flat_output(g, l, graph_flat_input(g, l, x));
}

const layer_kind flatten_kind = {
    .name = "flatten",
    .help = "Takes up a position, as in torch.nn.Sequential; dense does not need it.",
    .output_shape = output_shape,
    .lower = lower,
    .to_graph = to_graph,
    .is_elementwise = true,
};

static dt_status unflatten_shape(const net *n, layer *l) {
  DT_TRY(layer_check_sequence(n));
  int values = net_flat(n, l->in).channels;
  if (values % l->width != 0)
    return LAYER_REFUSE("a frame's %d values do not divide into %d maps", values, l->width);
  l->out = (shape){l->width, n->frames, values / l->width};
  return DT_OK;
}

static void lower_unflatten(lowering *self, const layer *l) {
  lower_to_shape(self, l, net_flat(self->net, l->in));
  lower_to_shape(self, l, l->out);
}

const layer_kind unflatten_kind = {
    .name = "unflatten",
    .usage = "unflatten:MAPS",
    .help = "In a sequence, takes each frame's values as MAPS maps, one after another.",
    .read_argument = layer_read_width,
    .format = layer_format_width,
    .output_shape = unflatten_shape,
    .lower = lower_unflatten,
    .to_graph = to_graph,
};
