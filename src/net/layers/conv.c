/* torch.nn.Conv2d and ConvTranspose2d. */
#include "src/net/kind.h"

static dt_status read_maps(layer *l, char *text) {
  l->window = (window){.stride_y = 1, .stride_x = 1, .dilation_y = 1, .dilation_x = 1};
  l->groups = 1;
  return layer_read_width(l, text);
}

static dt_status read_k(layer *l, char *text) {
  return layer_read_pair(text, "k", 1, &l->window.height, &l->window.width);
}

static dt_status read_dilation(layer *l, char *text) {
  return layer_read_pair(text, "dilation", 1, &l->window.dilation_y, &l->window.dilation_x);
}

static dt_status read_groups(layer *l, char *text) {
  return layer_read_size(text, "groups", 1, NET_MAX_WIDTH, &l->groups);
}

static dt_status read_causal(layer *l, char *text) {
  (void)text;
  l->is_causal = true;
  return DT_OK;
}

static dt_status check(const layer *l) {
  if (l->window.height == 0) return LAYER_REFUSE("k is missing. Write it as %s.", l->kind->usage);
  if (l->width % l->groups != 0)
    return LAYER_REFUSE("its %d maps do not divide into %d groups.", l->width, l->groups);
  return DT_OK;
}

static void format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  layer_append(text, ":%d", l->width);
  layer_append_pair(text, ",k=", l->window.height, l->window.width);
  window written = l->window;
  if (l->is_causal) written.pad_y = written.pad_x;
  layer_append_travel(text, &written, 1, 1);
  if (l->no_bias) layer_append(text, ",bias=false");
  if (window_is_dilated(&l->window))
    layer_append_pair(text, ",dilation=", l->window.dilation_y, l->window.dilation_x);
  if (l->groups > 1) layer_append(text, ",groups=%d", l->groups);
  if (l->is_causal) layer_append(text, ",causal");
}

static dt_status output_shape(const net *n, layer *l) {
  if (l->is_causal) l->window.pad_y = window_reach_y(&l->window) - 1;
  DT_TRY(layer_slide_window(n, l, l->width));
  if (l->in.channels % l->groups == 0) return DT_OK;
  return LAYER_REFUSE("its %d input channels do not divide into %d groups", l->in.channels, l->groups);
}

static dt_status declare_parameters(net *n, layer *l) {
  return net_declare_weight_and_bias(
      n, l, 4, (int64_t[]){l->width, l->in.channels / l->groups, l->window.height, l->window.width});
}

static void lower(lowering *self, const layer *l) {
  lower_by_channel(self, l, STAGE_CONV)->groups = l->groups;
}

/* Puts the earlier frames that a causal window reads before `x`: the state's, or zeros in a net that has
 * none. */
static int graph_past(net_graph *g, const layer *l, int x) {
  int frames = l->window.pad_y;
  if (!net_is_causal(g->net)) return GRAPH_OP(g, "Pad", {x, GRAPH_INTS(g, 0, 0, frames, 0, 0, 0, 0, 0)});
  int past = graph_recall(g, (int64_t)l->in.channels * frames * l->in.width);
  past = GRAPH_OP(g, "Reshape", {past, GRAPH_INTS(g, 1, l->in.channels, frames, l->in.width)});
  x = GRAPH_OP(g, "Concat", {past, x}, .attributes = {INT_ATTRIBUTE("axis", 2)});
  graph_remember(g, graph_last(g, x, 2, frames));
  return x;
}

static int to_graph(net_graph *g, const layer *l, int x) {
  const window *w = &l->window;
  if (l->is_causal && w->pad_y > 0) x = graph_past(g, l, x);
  int tensors[2] = {0};
  graph_parameters(g, l, tensors);
  return GRAPH_OP(g, "Conv", {x, tensors[0], tensors[1]},
                  .attributes = {WINDOW_ATTRIBUTES(l),
                                 INTS_ATTRIBUTE("dilations", w->dilation_y, w->dilation_x),
                                 INT_ATTRIBUTE("group", l->groups)});
}

const layer_kind conv_kind = {
    .name = "conv",
    .usage = "conv:MAPS,k=K[,stride=S][,pad=P][,bias=false][,dilation=D][,groups=G][,causal]",
    .help = "A convolution with MAPS output channels. The stride is 1 and the pad 0 unless given. Its taps "
            "lie D apart, and each of G groups of maps reads its own share of the input channels. K, S, P "
            "and D also take height by width, as 3x2; in a sequence that is time by frequency. `causal` pads "
            "time on the past side alone, by the whole window, and leaves P to frequency.",
    .read_argument = read_maps,
    .options = {{"k", read_k},
                {"stride", layer_read_stride},
                {"pad", layer_read_pad},
                {"bias", layer_read_bias},
                {"dilation", read_dilation},
                {"groups", read_groups}},
    .flag = {"causal", read_causal},
    .check = check,
    .format = format,
    .output_shape = output_shape,
    .declare_parameters = declare_parameters,
    .lower = lower,
    .to_graph = to_graph,
};

/* ---- The transposed convolution ---- */

static dt_status upconv_shape(const net *n, layer *l) {
  const window *w = &l->window;
  DT_TRY(layer_check_window(n, l));
  double height = (l->in.height - 1.0) * w->stride_y + w->height - 2 * w->pad_y;
  double width = (l->in.width - 1.0) * w->stride_x + w->width - 2 * w->pad_x;
  if (height < 1 || width < 1) return LAYER_REFUSE("its pad leaves nothing of its output");
  if (height * width > NET_MAX_UNITS)
    return LAYER_REFUSE("its output is over the limit of %d values", NET_MAX_UNITS);
  l->out = (shape){l->width, (int)height, (int)width};
  return DT_OK;
}

static dt_status declare_upconv(net *n, layer *l) {
  return net_declare_weight_and_bias(
      n, l, 4, (int64_t[]){l->in.channels, l->width, l->window.height, l->window.width});
}

static void lower_upconv(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_UPCONV); }

static int graph_upconv(net_graph *g, const layer *l, int x) {
  int tensors[2] = {0};
  graph_parameters(g, l, tensors);
  return GRAPH_OP(g, "ConvTranspose", {x, tensors[0], tensors[1]}, .attributes = {WINDOW_ATTRIBUTES(l)});
}

const layer_kind upconv_kind = {
    .name = "upconv",
    .usage = "upconv:MAPS,k=K[,stride=S][,pad=P][,bias=false]",
    .help = "A transposed convolution, as torch.nn.ConvTranspose2d: a side of N becomes (N - 1) S + K - 2 P.",
    .read_argument = read_maps,
    .options = {{"k", read_k},
                {"stride", layer_read_stride},
                {"pad", layer_read_pad},
                {"bias", layer_read_bias}},
    .check = check,
    .format = format,
    .output_shape = upconv_shape,
    .declare_parameters = declare_upconv,
    .lower = lower_upconv,
    .to_graph = graph_upconv,
};
