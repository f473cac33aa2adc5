/* From layers to ONNX's operators. */
#include "src/net/kind.h"

int graph_sequence(net_graph *g, int first, int end, int x, bool *is_image) {
  for (int i = first; i < end; i = g->net->layers[i].end) {
    const layer *l = &g->net->layers[i];
    if (!l->kind->to_graph)
      return g->status = LAYER_REFUSE("the layer %s has no ONNX form.", l->kind->name), 0;
    x = l->kind->to_graph(g, l, x);
    *is_image = l->gives_image;
  }
  return x;
}
