/* torch.nn.Flatten. */
#include "src/net/kind.h"

static dt_status output_shape(const net *n, layer *l) {
  (void)n;
  l->out = (shape){shape_units(l->in), 1, 1};
  l->gives_image = false;
  return DT_OK;
}

/* The values move only once a layer needs that: see lower_to_shape. */
static void lower(lowering *self, const layer *l) { (void)self, (void)l; }

static int to_graph(net_graph *g, const layer *l, int x) { return l->takes_image ? graph_flatten(g, x) : x; }

const layer_kind flatten_kind = {
    .name = "flatten",
    .help = "Takes up a position, as in torch.nn.Sequential; dense does not need it.",
    .output_shape = output_shape,
    .lower = lower,
    .to_graph = to_graph,
    .is_elementwise = true,
};
