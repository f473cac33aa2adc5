/* torch.nn.LocalResponseNorm (Krizhevsky et al., 2012). kernels/stage.h has the formula. */
#include "base/text.h"
#include "src/net/kind.h"

static const response_norm defaults = {.alpha = 1e-4, .beta = 0.75, .k = 1};

static dt_status read_size(layer *l, char *text) {
  l->lrn = defaults;
  return layer_read_size(text, "the size", 1, NET_MAX_WINDOW, &l->lrn.size);
}

static dt_status read_within(const char *text, const char *what, double least, double most, double *value) {
  if (text_to_number(text, value) && *value >= least && *value <= most) return DT_OK;
  return LAYER_REFUSE("%s must be a number from %g to %g.", what, least, most);
}

static dt_status read_alpha(layer *l, char *text) {
  return read_within(text, "alpha", 0, 1e6, &l->lrn.alpha);
}
static dt_status read_beta(layer *l, char *text) { return read_within(text, "beta", 0, 2, &l->lrn.beta); }
/* It keeps the divisor above zero where all the channels are zero. */
static dt_status read_k(layer *l, char *text) { return read_within(text, "k", 1e-12, 1e6, &l->lrn.k); }

static void append_unless(char text[LAYER_TEXT_BYTES], const char *name, double value, double usual) {
  char number[NUMBER_TEXT_BYTES];
  if (value != usual) layer_append(text, ",%s=%s", name, text_from_number(value, number));
}

static void format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  layer_append(text, ":%d", l->lrn.size);
  append_unless(text, "alpha", l->lrn.alpha, defaults.alpha);
  append_unless(text, "beta", l->lrn.beta, defaults.beta);
  append_unless(text, "k", l->lrn.k, defaults.k);
}

static void lower(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_LRN)->lrn = l->lrn; }

/* By a pool along the channels, as ONNX's own LRN centres a window of even size otherwise. */
static int to_graph(net_graph *g, const layer *l, int x) {
  const response_norm *r = &l->lrn;
  int squares = GRAPH_OP(g, "Mul", {x, x});
  int pixels = g->net->frames ? -1 : l->in.height * l->in.width; /* -1: as many as there are */
  squares = GRAPH_OP(g, "Reshape", {squares, GRAPH_INTS(g, 0, 1, l->in.channels, pixels)});
  int means = GRAPH_OP(g, "AveragePool", {squares},
                       .attributes = {INTS_ATTRIBUTE("kernel_shape", r->size, 1),
                                      INTS_ATTRIBUTE("pads", r->size / 2, 0, (r->size - 1) / 2, 0),
                                      INT_ATTRIBUTE("count_include_pad", 1)});
  means = GRAPH_OP(g, "Reshape", {means, GRAPH_OP(g, "Shape", {x})});
  int base = graph_with_number(g, "Add", graph_with_number(g, "Mul", means, r->alpha), r->k);
  return GRAPH_OP(g, "Div", {x, graph_with_number(g, "Pow", base, r->beta)});
}

const layer_kind lrn_kind = {
    .name = "lrn",
    .usage = "lrn:SIZE[,alpha=A][,beta=B][,k=K]",
    .help = "Local response normalisation: x / (K + A * the mean of x^2 over SIZE neighbouring channels)^B. "
            "Unless given, A is 0.0001, B 0.75 and K 1.",
    .read_argument = read_size,
    .options = {{"alpha", read_alpha}, {"beta", read_beta}, {"k", read_k}},
    .format = format,
    .lower = lower,
    .to_graph = to_graph,
};
