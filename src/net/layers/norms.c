/* torch.nn.BatchNorm1d and BatchNorm2d, and LayerNorm over the channels. kernels/stage.h has the formulas. */
#include "src/net/kind.h"

static const parameter tensors[] = {
    [NORM_WEIGHT] = {.name = "weight", .role = PARAMETER_VECTOR, .start = START_ONE},
    [NORM_BIAS] = {.name = "bias", .role = PARAMETER_VECTOR, .start = START_ZERO},
    [NORM_RUNNING_MEAN] = {.name = "running_mean", .role = PARAMETER_STATISTIC, .start = START_ZERO},
    [NORM_RUNNING_VAR] = {.name = "running_var", .role = PARAMETER_STATISTIC, .start = START_ONE},
};

static dt_status declare_up_to(net *n, layer *l, int last) {
  for (int i = 0; i <= last; i++) {
    parameter p = tensors[i];
    p.rank = 1, p.dims[0] = l->in.channels;
    DT_TRY(net_declare(n, l, p));
  }
  return DT_OK;
}

static dt_status declare_batchnorm(net *n, layer *l) { return declare_up_to(n, l, NORM_RUNNING_VAR); }
static dt_status declare_layernorm(net *n, layer *l) { return declare_up_to(n, l, NORM_BIAS); }

static dt_status check_channels(const net *n, layer *l) {
  (void)n;
  if (l->in.channels > 1) return DT_OK;
  return LAYER_REFUSE("it normalises over the channels, and of a single one nothing would be left");
}

static void lower_batchnorm(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_BATCHNORM); }
static void lower_layernorm(lowering *self, const layer *l) { lower_by_channel(self, l, STAGE_LAYERNORM); }

static int graph_batchnorm(net_graph *g, const layer *l, int x) {
  int p[NORM_RUNNING_VAR + 1] = {0};
  graph_parameters(g, l, p);
  return GRAPH_OP(g, "BatchNormalization",
                  {x, p[NORM_WEIGHT], p[NORM_BIAS], p[NORM_RUNNING_MEAN], p[NORM_RUNNING_VAR]},
                  .attributes = {FLOAT_ATTRIBUTE("epsilon", NORM_EPSILON)});
}

/* ONNX normalises over the last axis. */
static int graph_layernorm(net_graph *g, const layer *l, int x) {
  int p[NORM_BIAS + 1] = {0};
  graph_parameters(g, l, p);
  if (l->takes_image) x = GRAPH_OP(g, "Transpose", {x}, .attributes = {INTS_ATTRIBUTE("perm", 0, 2, 3, 1)});
  int y = GRAPH_OP(g, "LayerNormalization", {x, p[NORM_WEIGHT], p[NORM_BIAS]},
                   .attributes = {FLOAT_ATTRIBUTE("epsilon", NORM_EPSILON)});
  return l->takes_image ? GRAPH_OP(g, "Transpose", {y}, .attributes = {INTS_ATTRIBUTE("perm", 0, 3, 1, 2)})
                        : y;
}

const layer_kind batchnorm_kind = {
    .name = "batchnorm",
    .help = "Normalises each channel over the whole bunch, on all ranks, and in evaluation by its running "
            "statistics; eps is 1e-5 and the momentum 0.1. A bunch with one value a channel gives the bias, "
            "and leaves those statistics alone.",
    .declare_parameters = declare_batchnorm,
    .lower = lower_batchnorm,
    .to_graph = graph_batchnorm,
};

const layer_kind layernorm_kind = {
    .name = "layernorm",
    .help =
        "Normalises over the channels of each pixel, which for a flat row is all its values; eps is 1e-5.",
    .output_shape = check_channels,
    .declare_parameters = declare_layernorm,
    .lower = lower_layernorm,
    .to_graph = graph_layernorm,
};
