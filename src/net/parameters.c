/* The table of parameters, and their initial values. */
#include "src/net/kind.h"

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"

dt_status net_declare(net *n, layer *l, parameter p) {
  double count = 1;
  for (int i = 0; i < p.rank; i++) count *= (double)p.dims[i];
  if ((double)n->parameters + count > NET_MAX_PARAMETERS)
    return LAYER_REFUSE("it takes the net over the limit of %d parameters", NET_MAX_PARAMETERS);
  if (n->table_count == NET_MAX_TENSORS)
    return LAYER_REFUSE("it takes the net over the limit of %d tensors", NET_MAX_TENSORS);
  p.layer = (int)(l - n->layers);
  p.offset = n->parameters;
  p.count = (size_t)count;
  n->table[n->table_count++] = p;
  n->parameters += p.count;
  l->parameter_count++;
  return DT_OK;
}

dt_status net_declare_weight_and_bias(net *n, layer *l, int rank, const int64_t *dims) {
  parameter weight = {.name = "weight", .role = PARAMETER_MATRIX, .start = START_RANDOM, .rank = rank};
  memcpy(weight.dims, dims, (size_t)rank * sizeof *dims);
  DT_TRY(net_declare(n, l, weight));
  if (l->no_bias) return DT_OK;
  return net_declare(
      n, l,
      (parameter){
          .name = "bias", .role = PARAMETER_VECTOR, .start = START_BIAS, .rank = 1, .dims = {l->width}});
}

const parameter *layer_parameter(const net *n, const layer *l, const char *name) {
  for (int i = l->first_parameter; i < l->first_parameter + l->parameter_count; i++)
    if (strcmp(n->table[i].name, name) == 0) return &n->table[i];
  return NULL;
}

size_t layer_parameter_values(const net *n, const layer *l) {
  size_t values = 0;
  for (int i = 0; i < l->parameter_count; i++) values += n->table[l->first_parameter + i].count;
  return values;
}

dt_status net_freeze(net *n, int positions) {
  int count = 0, last_learner = 0;
  for (int i = 0; i < n->count; i = n->layers[i].end, count++)
    if (i <= n->table[n->table_count - 1].layer) last_learner = count;
  int held = positions < 0 ? count + positions : positions, first_free = 0;
  if (held < 0 || held > last_learner)
    return LAYER_REFUSE("freeze=%d %s. The net has %d positions, and the last with parameters is %d, from 0. "
                        "Give 0 to %d, or %d to %d.",
                        positions, held < 0 ? "reaches past the net's start" : "leaves nothing to train",
                        count, last_learner, last_learner, last_learner - count, -count);
  while (held-- > 0) first_free = n->layers[first_free].end;
  for (int i = 0; i < n->table_count; i++) n->table[i].frozen = n->table[i].layer < first_free;
  return DT_OK;
}

void net_log_table(const net *n) {
  char name[LAYER_NAME_BYTES], text[LAYER_TEXT_BYTES], size[SHAPE_TEXT_BYTES], count[NUMBER_TEXT_BYTES];
  int indent = 3, width = (int)strlen("layer");
  for (int i = 0; i < n->count; i++) {
    int name_length = (int)strlen(net_layer_name(n, i, name)),
        length = (int)strlen(layer_format(&n->layers[i], text));
    if (name_length > indent) indent = name_length;
    if (length > width) width = length;
  }
  log_info("%*s  %-*s %12s %13s", indent, "", width, "layer", "output", "parameters");
  log_info("%*s  %-*s %12s", indent, "", width, "input", shape_format(n->input, size));
  for (int i = 0; i < n->count; i++) {
    const layer *l = &n->layers[i];
    log_info("%*s  %-*s %12s %13s", indent, net_layer_name(n, i, name), width, layer_format(l, text),
             shape_format(l->out, size), text_from_count(layer_parameter_values(n, l), count));
  }
  log_info("%*s  %-*s %12s %13s", indent, "", width, "total", "", text_from_count(n->parameters, count));
}

/* Glorot's uniform weights. Weight i, in PyTorch's order, takes word i % 4 of Philox block i / 4. `place` is
 * the tensor's among its layer's. */
static void draw_weights(const parameter *p, uint32_t place, uint64_t seed, double gain, float *weights) {
  double fan_in = (double)p->count / (double)p->dims[0], fan_out = (double)p->count / (double)p->dims[1];
  float bound = (float)(gain * sqrt(6 / (fan_in + fan_out)));
  for (size_t first = 0; first < p->count; first += 4) {
    random_block block =
        random_philox(seed, (uint32_t)(first / 4), place, 0, RANDOM_TAG(RANDOM_WEIGHTS, p->layer));
    for (size_t i = first; i < first + 4 && i < p->count; i++)
      weights[i] = (2 * random_fraction(block.word[i % 4]) - 1) * bound;
  }
}

static void fill(const parameter *p, float value, float *values) {
  for (size_t i = 0; i < p->count; i++) values[i] = value;
}

void net_initialize(const net *n, uint64_t seed, double gain, double bias, float *values) {
  for (const parameter *p = n->table; p < n->table + n->table_count; p++) {
    uint32_t place = (uint32_t)(p - n->table - n->layers[p->layer].first_parameter);
    switch (p->start) {
    case START_ZERO: fill(p, 0, values + p->offset); break;
    case START_ONE: fill(p, 1, values + p->offset); break;
    case START_RANDOM: draw_weights(p, place, seed, gain, values + p->offset); break;
    case START_BIAS: fill(p, (float)bias, values + p->offset); break;
    }
  }
}
