/* The activations as layers. Their formulas are in kernels/activation.h. */
#include "src/net/kind.h"

static void lower_activation(lowering *self, const layer *l) {
  stage *s = self->open && self->value != NET_INPUT ? &self->result->stages[self->value] : NULL;
  if (!s || s->activation.kind != ACTIVATION_NONE || s->dropout.threshold != 0) s = lower_copy(self, l);
  s->activation = (activation){l->kind->activation, (float)l->number};
}

#define ACTIVATION_LAYER(kind) .activation = (kind), .lower = lower_activation, .is_elementwise = true

const layer_kind sigmoid_kind = {
    .name = "sigmoid", .help = "1 / (1 + exp(-x)).", ACTIVATION_LAYER(ACTIVATION_SIGMOID)};

const layer_kind tanh_kind = {.name = "tanh", .help = "tanh(x).", ACTIVATION_LAYER(ACTIVATION_TANH)};

const layer_kind relu_kind = {.name = "relu", .help = "max(x, 0).", ACTIVATION_LAYER(ACTIVATION_RELU)};
