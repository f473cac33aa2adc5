/* From layers to stages. A stage is dropout(activation(operation(inputs))), so layers in that order share
 * one, and any other order takes a STAGE_COPY. */
#include "base/memory.h"
#include "src/net/kind.h"

/* Whether the backend gets the input as an image. A net that starts with a dense layer gets it flat. */
static bool takes_image(const net *n) {
  const layer *l = n->layers;
  while (l->kind->is_elementwise) l++;
  return l->takes_image && l->kind != &dense_kind && l->kind != &gru_kind && l->kind != &unflatten_kind;
}

static shape value_shape(const lowering *self) {
  return self->value == NET_INPUT ? self->input : self->result->stages[self->value].out;
}

static stage *append(lowering *self, const layer *l, stage_kind kind, shape out) {
  stage *s = &self->result->stages[self->result->count];
  *s = (stage){.kind = kind,
               .inputs = {self->value},
               .input_count = 1,
               .in = value_shape(self),
               .out = out,
               .groups = 1,
               .layer = (int)(l - self->net->layers)};
  self->value = self->result->count++;
  self->open = true;
  return s;
}

stage *lower_operation(lowering *self, const layer *l, stage_kind kind) {
  stage *s = append(self, l, kind, l->out);
  s->window = l->window;
  s->first_parameter = l->first_parameter;
  s->parameter_count = l->parameter_count;
  return s;
}

stage *lower_by_channel(lowering *self, const layer *l, stage_kind kind) {
  lower_to_shape(self, l, l->in);
  return lower_operation(self, l, kind);
}

stage *lower_copy(lowering *self, const layer *l) { return append(self, l, STAGE_COPY, value_shape(self)); }

void lower_to_shape(lowering *self, const layer *l, shape wanted) {
  if (!shape_equals(value_shape(self), wanted)) append(self, l, STAGE_COPY, wanted);
}

void lower_sequence(lowering *self, int first, int end) {
  for (const layer *l = &self->net->layers[first]; l < &self->net->layers[end];
       l = &self->net->layers[l->end])
    l->kind->lower(self, l);
}

/* The loss wants a last stage with a flat output and no dropout. */
static void end_flat(lowering *self) {
  stage *last = &self->result->stages[self->value];
  bool drops = last->dropout.threshold != 0;
  shape flat = net_flat(self->net, last->out);
  if (!drops && shape_equals(last->out, flat)) return;
  stage *copy = append(self, &self->net->layers[self->net->count - 1], STAGE_COPY, flat);
  if (drops) return;
  /* The activation stays last, where LOSS_BCE looks for its sigmoid. */
  copy->activation = last->activation;
  last->activation = (activation){.kind = ACTIVATION_NONE};
}

void net_lower(const net *n, net_stages *result) {
  result->count = 0;
  result->input_dropout = (dropout){0};
  lowering self = {n, result, takes_image(n) ? n->input : net_flat(n, n->input), NET_INPUT, true};
  lower_sequence(&self, 0, n->count);
  end_flat(&self);
}

dt_status net_gather_columns(const net *n, bool channels_last, int32_t **columns) {
  /* Stages want an image as (y, x, channel), and a flat input in PyTorch's (channel, y, x) order. */
  int channels = n->input.channels, pixels = n->input.height * n->input.width;
  *columns = NULL;
  if (channels == 1 || pixels == 1 || takes_image(n) == channels_last) return DT_OK;
  DT_TRY(DT_NEW(*columns, (size_t)shape_units(n->input)));
  for (int channel = 0; channel < channels; channel++)
    for (int pixel = 0; pixel < pixels; pixel++) {
      int planar = channel * pixels + pixel, interleaved = pixel * channels + channel;
      if (channels_last)
        (*columns)[planar] = interleaved;
      else
        (*columns)[interleaved] = planar;
    }
  return DT_OK;
}
