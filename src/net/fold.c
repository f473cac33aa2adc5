/* In evaluation a batchnorm is z = gain * x + shift for each channel, which the weights before it can take.
 */
#include "base/memory.h"
#include "src/net/kind.h"

/* Whether layer `index` is a batchnorm that reads a dense layer or a convolution, as its only reader. */
static bool folds(const net *n, int index) {
  if (index == 0 || index == n->count || n->layers[index].kind != &batchnorm_kind) return false;
  for (const layer *l = n->layers; l < n->layers + index; l++)
    if (l->kind->has_branches && (l->shortcut == index || l->end == index)) return false;
  const layer_kind *before = n->layers[index - 1].kind;
  return before == &dense_kind || before == &conv_kind || before == &upconv_kind;
}

static void drop_folded_layers(const net *n, net *result) {
  int places[NET_MAX_LAYERS + 1]; /* what each layer's index becomes */
  result->count = 0;
  for (int i = 0; i <= n->count; i++) {
    places[i] = result->count;
    if (i == n->count || folds(n, i)) continue;
    result->layers[result->count] = n->layers[i];
    result->layers[result->count++].no_bias &= !folds(n, i + 1);
  }
  for (layer *l = result->layers; l < result->layers + result->count; l++)
    l->shortcut = places[l->shortcut], l->end = places[l->end];
}

/* Writes the weights and then the biases of `l` together with the batchnorm after it. Returns their end. */
static float *fold_layer(const net *n, const layer *l, const float *values, float *folded) {
  const parameter *weight = layer_parameter(n, l, "weight"), *bias = layer_parameter(n, l, "bias");
  const parameter *norm = &n->table[l[1].first_parameter];
  size_t channels = (size_t)l->width; /* an upconv has them as its weights' second dimension */
  size_t run = weight->count / channels / (l->kind == &upconv_kind ? (size_t)weight->dims[0] : 1);
  for (size_t c = 0; c < channels; c++) {
    const float *channel = values + c;
    double gain =
        channel[norm[NORM_WEIGHT].offset] / sqrt(channel[norm[NORM_RUNNING_VAR].offset] + NORM_EPSILON);
    double offset = (bias ? channel[bias->offset] : 0.0) - channel[norm[NORM_RUNNING_MEAN].offset];
    for (size_t first = c * run; first < weight->count; first += channels * run)
      for (size_t i = first; i < first + run; i++) folded[i] = (float)(gain * values[weight->offset + i]);
    folded[weight->count + c] = (float)(gain * offset + channel[norm[NORM_BIAS].offset]);
  }
  return folded + weight->count + channels;
}

bool net_can_fold(const net *n) {
  for (int i = 0; i < n->count; i++)
    if (folds(n, i)) return true;
  return false;
}

dt_status net_fold(const net *n, const float *values, net *result, float **result_values) {
  drop_folded_layers(n, result);
  DT_TRY(n->frames ? net_infer_sequence(result, n->frames, n->input.width)
                   : net_infer_shapes(result, n->input));
  DT_TRY(DT_NEW(*result_values, result->parameters));
  float *next = *result_values;
  for (int i = 0; i < n->count; i++) {
    const layer *l = &n->layers[i];
    size_t count = layer_parameter_values(n, l);
    if (folds(n, i + 1))
      next = fold_layer(n, l, values, next);
    else if (count > 0 && !folds(n, i))
      next = mempcpy(next, values + n->table[l->first_parameter].offset, count * sizeof *values);
  }
  return DT_OK;
}
