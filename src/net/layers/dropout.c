/* torch.nn.Dropout, or with scale=test the older form that BPtrain has. */
#include "base/text.h"
#include "src/net/kind.h"

#include <strings.h>

static dt_status read_rate(layer *l, char *text) {
  if (text_to_number(text, &l->number) && l->number >= 0 && l->number < 1) return DT_OK;
  return LAYER_REFUSE("the rate must be at least 0 and below 1.");
}

static dt_status read_scale(layer *l, char *text) {
  l->scale_in_test = strcasecmp(text, "test") == 0;
  return l->scale_in_test || strcasecmp(text, "train") == 0 ? DT_OK : layer_refuse_spelling(l);
}

static void format(const layer *l, char text[LAYER_TEXT_BYTES]) {
  char rate[NUMBER_TEXT_BYTES];
  layer_append(text, ":%s%s", text_from_number(l->number, rate), l->scale_in_test ? ",scale=test" : "");
}

static uint32_t threshold_of(const layer *l) { return (uint32_t)lround(l->number * 65536); }

/* On the net's input it joins the gather. */
static void lower(lowering *self, const layer *l) {
  dropout mask = {.threshold = threshold_of(l),
                  .train_scale = l->scale_in_test ? 1 : (float)(1 / (1 - l->number)),
                  .eval_scale = l->scale_in_test ? (float)(1 - l->number) : 1,
                  .layer = (int)(l - self->net->layers)};
  if (mask.threshold == 0) return;
  dropout *slot =
      self->value == NET_INPUT ? &self->result->input_dropout : &self->result->stages[self->value].dropout;
  if (!self->open || slot->threshold != 0) slot = &lower_copy(self, l)->dropout;
  *slot = mask;
}

static int to_graph(net_graph *g, const layer *l, int x) {
  return l->scale_in_test && threshold_of(l) > 0 ? graph_with_number(g, "Mul", x, 1 - l->number) : x;
}

const layer_kind dropout_kind = {
    .name = "dropout",
    .usage = "dropout:P[,scale=test]",
    .help = "Drops a fraction P of the values in training and scales the rest up. With scale=test it scales "
            "down in "
            "evaluation instead.",
    .read_argument = read_rate,
    .options = {{"scale", read_scale}},
    .format = format,
    .lower = lower,
    .to_graph = to_graph,
    .is_elementwise = true,
};
