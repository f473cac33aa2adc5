/* A skip connection (He et al., 2015): y = body(x) + shortcut(x), where an empty shortcut is x itself. */
#include "src/net/kind.h"

static dt_status output_shape(const net *n, layer *l) {
  char body_text[SHAPE_TEXT_BYTES], shortcut_text[SHAPE_TEXT_BYTES];
  shape shortcut = net_branch_output(n, l, l->shortcut, l->end);
  l->out = net_branch_output(n, l, (int)(l - n->layers) + 1, l->shortcut);
  if (shape_equals(l->out, shortcut)) return DT_OK;
  return LAYER_REFUSE("its body gives %s and its %s %s, which cannot be added; a shortcut after a \"|\" can "
                      "change the shape",
                      shape_format(l->out, body_text), l->shortcut < l->end ? "shortcut" : "input is",
                      shape_format(shortcut, shortcut_text));
}

/* Returns the stage that holds the branch's output. */
static int lower_branch(lowering *self, const layer *l, int input, int first, int end) {
  self->value = input;
  self->open = false;
  lower_sequence(self, first, end);
  lower_to_shape(self, l, l->out);
  return self->value;
}

static void lower(lowering *self, const layer *l) {
  lower_to_shape(self, l, l->in);
  int input = self->value;
  int body = lower_branch(self, l, input, (int)(l - self->net->layers) + 1, l->shortcut);
  int shortcut = lower_branch(self, l, input, l->shortcut, l->end);
  stage *sum = lower_operation(self, l, STAGE_ADD);
  sum->inputs[0] = body;
  sum->inputs[1] = shortcut;
  sum->input_count = 2;
}

static int graph_branch(net_graph *g, const layer *l, int x, int first, int end) {
  bool is_image = l->takes_image;
  int y = graph_sequence(g, first, end, x, &is_image);
  return is_image && !l->gives_image ? graph_flatten(g, y) : y;
}

static int to_graph(net_graph *g, const layer *l, int x) {
  int body = graph_branch(g, l, x, (int)(l - g->net->layers) + 1, l->shortcut);
  return GRAPH_OP(g, "Add", {body, graph_branch(g, l, x, l->shortcut, l->end)});
}

const layer_kind residual_kind = {
    .name = "residual",
    .usage = "residual( BODY [| SHORTCUT] )",
    .help = "BODY(x) + x, or BODY(x) + SHORTCUT(x), where each is a list of layers. It nests, and takes one "
            "position K. Its tensors are K.body.J.weight and K.shortcut.J.weight.",
    .has_branches = true,
    .output_shape = output_shape,
    .lower = lower,
    .to_graph = to_graph,
};
