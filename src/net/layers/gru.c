/* torch.nn.GRU, of one layer. The input's share of the gates needs no earlier frame, so it is a dense stage,
 * and the recurrence (kernels/gru.h) a second. */
#include "kernels/gru.h"
#include "src/net/kind.h"

static dt_status output_shape(const net *n, layer *l) {
  DT_TRY(layer_check_sequence(n));
  if ((double)GRU_GATES * l->width * n->frames > NET_MAX_UNITS)
    return LAYER_REFUSE("its gates are over the limit of %d values a row", NET_MAX_UNITS);
  layer_give_flat(n, l, l->width);
  return DT_OK;
}

static dt_status declare_pair(net *n, layer *l, const char *weight, const char *bias, int inputs) {
  int gates = GRU_GATES * l->width;
  DT_TRY(net_declare(n, l,
                     (parameter){.name = weight,
                                 .role = PARAMETER_MATRIX,
                                 .start = START_RANDOM,
                                 .rank = 2,
                                 .dims = {gates, inputs}}));
  return net_declare(
      n, l,
      (parameter){.name = bias, .role = PARAMETER_VECTOR, .start = START_ZERO, .rank = 1, .dims = {gates}});
}

static dt_status declare_parameters(net *n, layer *l) {
  DT_TRY(declare_pair(n, l, "weight_ih_l0", "bias_ih_l0", net_flat(n, l->in).channels));
  return declare_pair(n, l, "weight_hh_l0", "bias_hh_l0", l->width);
}

/* Each stage has a weight and a bias. */
static void lower(lowering *self, const layer *l) {
  stage *gates = lower_operation(self, l, STAGE_DENSE);
  gates->out.channels *= GRU_GATES;
  stage *recurrence = lower_operation(self, l, STAGE_GRU);
  gates->parameter_count = recurrence->parameter_count = 2;
  recurrence->first_parameter += 2;
}

const layer_kind gru_kind = {
    .name = "gru",
    .usage = "gru:N",
    .help = "In a sequence, torch.nn.GRU with N units over each frame's values. It starts a row from zero.",
    .read_argument = layer_read_width,
    .format = layer_format_width,
    .output_shape = output_shape,
    .declare_parameters = declare_parameters,
    .lower = lower,
};
