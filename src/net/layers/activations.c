/* The activations as layers. Their formulas are in kernels/activation.h. */
#include "base/text.h"
#include "src/net/kind.h"

static void lower_activation(lowering *self, const layer *l) {
  stage *s = self->open && self->value != NET_INPUT ? &self->result->stages[self->value] : NULL;
  if (!s || s->activation.kind != ACTIVATION_NONE || s->dropout.threshold != 0) s = lower_copy(self, l);
  s->activation = (activation){l->kind->activation, (float)l->number};
}

static int graph_activation(net_graph *g, const layer *l, int z) {
  switch (l->kind->activation) {
  case ACTIVATION_NONE: return z;
  case ACTIVATION_SIGMOID: return GRAPH_OP(g, "Sigmoid", {z});
  case ACTIVATION_TANH: return GRAPH_OP(g, "Tanh", {z});
  case ACTIVATION_RELU: return GRAPH_OP(g, "Relu", {z});
  case ACTIVATION_LEAKY_RELU:
    return GRAPH_OP(g, "LeakyRelu", {z}, .attributes = {FLOAT_ATTRIBUTE("alpha", l->number)});
  case ACTIVATION_GELU: {
    int twice_cdf =
        graph_with_number(g, "Add", GRAPH_OP(g, "Erf", {graph_with_number(g, "Div", z, M_SQRT2)}), 1);
    return graph_with_number(g, "Mul", GRAPH_OP(g, "Mul", {z, twice_cdf}), 0.5);
  }
  case ACTIVATION_SILU: return GRAPH_OP(g, "Mul", {z, GRAPH_OP(g, "Sigmoid", {z})});
  case ACTIVATION_SCALE: return graph_with_number(g, "Mul", z, l->number);
  }
  __builtin_unreachable();
}

#define ACTIVATION_LAYER(kind)                                                                               \
  .activation = (kind), .lower = lower_activation, .to_graph = graph_activation, .is_elementwise = true

const layer_kind sigmoid_kind = {
    .name = "sigmoid", .help = "1 / (1 + exp(-x)).", ACTIVATION_LAYER(ACTIVATION_SIGMOID)};

const layer_kind tanh_kind = {.name = "tanh", .help = "tanh(x).", ACTIVATION_LAYER(ACTIVATION_TANH)};

const layer_kind relu_kind = {.name = "relu", .help = "max(x, 0).", ACTIVATION_LAYER(ACTIVATION_RELU)};

/* Backward tells the two sides apart by the output's sign, which a negative slope would turn. */
static dt_status read_slope(layer *l, char *text) {
  if (text_to_number(text, &l->number) && l->number >= 0 && l->number <= 100) return DT_OK;
  return LAYER_REFUSE("the slope must be a number from 0 to 100.");
}

static void format_slope(const layer *l, char text[LAYER_TEXT_BYTES]) {
  char slope[NUMBER_TEXT_BYTES];
  if (strcmp(text_from_number(l->number, slope), l->kind->default_argument) != 0)
    layer_append(text, ":%s", slope);
}

const layer_kind leakyrelu_kind = {
    .name = "leakyrelu",
    .usage = "leakyrelu[:SLOPE]",
    .help = "x, or SLOPE * x where x is negative. The slope is 0.01 unless given.",
    .read_argument = read_slope,
    .default_argument = "0.01",
    .format = format_slope,
    ACTIVATION_LAYER(ACTIVATION_LEAKY_RELU),
};

const layer_kind gelu_kind = {.name = "gelu",
                              .help = "x (1 + erf(x / sqrt(2))) / 2: the exact one.",
                              ACTIVATION_LAYER(ACTIVATION_GELU)};

const layer_kind silu_kind = {
    .name = "silu", .help = "x / (1 + exp(-x)).", ACTIVATION_LAYER(ACTIVATION_SILU)};

static dt_status read_factor(layer *l, char *text) {
  if (text_to_number(text, &l->number) && isnormal((float)l->number)) return DT_OK;
  return LAYER_REFUSE("the factor must be a number other than 0, within a float's range.");
}

static void format_factor(const layer *l, char text[LAYER_TEXT_BYTES]) {
  char factor[NUMBER_TEXT_BYTES];
  layer_append(text, ":%s", text_from_number(l->number, factor));
}

const layer_kind scale_kind = {
    .name = "scale",
    .usage = "scale:X",
    .help = "Multiplies by the constant X.",
    .read_argument = read_factor,
    .format = format_factor,
    ACTIVATION_LAYER(ACTIVATION_SCALE),
};
