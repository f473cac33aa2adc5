/* torch.nn.AvgPool2d and MaxPool2d, and stochastic pooling (Zeiler and Fergus, 2013). */
#include "src/net/kind.h"

#include <float.h>
#include <strings.h>

static dt_status read_window(layer *l, char *text) {
  window *w = &l->window;
  w->dilation_y = w->dilation_x = 1;
  l->is_global = strcasecmp(text, "global") == 0;
  if (l->is_global) return DT_OK;
  DT_TRY(layer_read_pair(text, "the window, unless it is global,", 1, &w->height, &w->width));
  w->stride_y = w->height;
  w->stride_x = w->width;
  return DT_OK;
}

/* As in PyTorch, so that every window holds a cell of the image. */
static dt_status check(const layer *l) {
  const window *w = &l->window;
  if (l->is_global && (w->stride_y || w->pad_y || w->pad_x))
    return LAYER_REFUSE("a global pool has one window, and takes no stride or pad.");
  if (2 * w->pad_y <= w->height && 2 * w->pad_x <= w->width) return DT_OK;
  return LAYER_REFUSE("a pool's pad may be at most half its window.");
}

static void format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  if (l->is_global) {
    layer_append(text, ":global");
    return;
  }
  layer_append_pair(text, ":", l->window.height, l->window.width);
  layer_append_travel(text, &l->window, l->window.height, l->window.width);
}

static dt_status output_shape(const net *n, layer *l) {
  if (n->frames && (l->is_global || l->window.height > 1))
    return LAYER_REFUSE(
        "in a sequence a pool takes one frame at a time; sizes are time by frequency, as 1x2");
  if (l->is_global) l->window = (window){l->in.height, l->in.width, l->in.height, l->in.width, 0, 0, 1, 1};
  return layer_slide_window(n, l, l->in.channels);
}

static void lower_average(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_AVGPOOL); }
static void lower_maximum(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_MAXPOOL); }
static void lower_stochastic(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_STOCHPOOL); }

static int graph_average(net_graph *g, const layer *l, int x) {
  return GRAPH_OP(g, "AveragePool", {x},
                  .attributes = {WINDOW_ATTRIBUTES(l), INT_ATTRIBUTE("count_include_pad", 1)});
}

static int graph_maximum(net_graph *g, const layer *l, int x) {
  return GRAPH_OP(g, "MaxPool", {x}, .attributes = {WINDOW_ATTRIBUTES(l)});
}

static int graph_stochastic(net_graph *g, const layer *l, int x) {
  int weights = GRAPH_OP(g, "Relu", {x});
  int weighted = graph_average(g, l, GRAPH_OP(g, "Mul", {weights, weights}));
  return GRAPH_OP(g, "Div", {weighted, graph_with_number(g, "Max", graph_average(g, l, weights), FLT_MIN)});
}

#define EVERY_POOL                                                                                           \
  .read_argument = read_window, .options = {{"stride", layer_read_stride}, {"pad", layer_read_pad}},         \
  .check = check, .format = format, .output_shape = output_shape

const layer_kind avgpool_kind = {
    .name = "avgpool",
    .usage = "avgpool:K[,stride=S][,pad=P]",
    .help = "The mean of each window, padding included. A pool's stride is K unless given, and its pad at "
            "most K / 2. K may be `global`, for the whole map.",
    .lower = lower_average,
    .to_graph = graph_average,
    EVERY_POOL,
};

const layer_kind maxpool_kind = {
    .name = "maxpool",
    .usage = "maxpool:K[,stride=S][,pad=P]",
    .help = "The largest value of each window.",
    .lower = lower_maximum,
    .to_graph = graph_maximum,
    EVERY_POOL,
};

const layer_kind stochpool_kind = {
    .name = "stochpool",
    .usage = "stochpool:K[,stride=S][,pad=P]",
    .help = "Training draws a cell of each window in proportion to its value; evaluation takes the mean with "
            "those "
            "weights. Negative values count as zero.",
    .lower = lower_stochastic,
    .to_graph = graph_stochastic,
    EVERY_POOL,
};
