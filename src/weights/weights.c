#include "src/weights/weights.h"

#include "src/formats/weights/dense.h"
#include "src/model/model_file.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)NET_MAX_LAYERS <= (int)DENSE_MAX_LAYERS, "every net fits a dense_stack");

static dt_status stack_of_net(const net *n, const char *path, dense_stack *stack) {
  weighted_layers own = pairing_list_weighted(n);
  *stack = (dense_stack){.count = own.count};
  if (!net_is_dense_stack(n))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s can hold only dense layers with biases, one after another, but the net has "
                   "a convolution or another layer beyond that. Use safetensors.",
                   path);
  for (int i = 0; i < own.count; i++) {
    const layer *l = own.layers[i];
    stack->layers[i] = (dense_layer){.inputs = shape_units(l->in), .outputs = l->width};
  }
  return DT_OK;
}

static dt_status load_stack(model *m, const char *path, const dense_stack *stack, weights_share share) {
  weighted_layers own = pairing_list_weighted(&m->net);
  int layers;
  DT_TRY(pairing_count(path, stack->count, own.count, share, &layers));
  const float *values = stack->values;
  for (int i = 0; i < layers; i++) {
    dense_layer found = stack->layers[i];
    tensor weights = {.rank = 2, .dims = {found.outputs, found.inputs}};
    DT_TRY(pairing_check(path, &(state_dict_layer){.weights = &weights}, &m->net, i));
    size_t count = dense_weights(found) + (size_t)found.outputs;
    if (own.layers[i]->no_bias)
      return DT_FAIL(DT_BAD_INPUT,
                     "%s has biases for its weighted layer %d, but the net's has bias=false. Remove that.",
                     path, i + 1);
    memcpy(m->parameters + m->net.table[own.layers[i]->first_parameter].offset, values,
           count * sizeof *values);
    values += count;
  }
  return DT_OK;
}

/* ---- safetensors ---- */

static dt_status load_tensors(model *m, const safetensors *file, weights_share share, const char *names) {
  bool is_own = model_is_in(file);
  state_dict found;
  DT_TRY(state_dict_list(file, is_own ? NULL : names, &found));
  DT_TRY((is_own ? pairing_in_order : pairing_by_shape)(&found, &m->net, share));
  return state_dict_read(&found, &m->net, m->parameters);
}

static dt_status stack_of_tensors(const safetensors *file, const char *names, dense_stack *shapes) {
  state_dict found;
  DT_TRY(state_dict_list(file, model_is_in(file) ? NULL : names, &found));
  int count = 0;
  for (int i = 0; i < found.count; i++) {
    const tensor *t = found.layers[i].weights;
    if (t->rank == 1) continue; /* a normalisation layer's, which loading names */
    if (t->rank != 2 || found.layers[i].is_gru || tensor_count(t) == 0 ||
        tensor_count(t) > NET_MAX_PARAMETERS)
      return DT_OK;
    shapes->layers[count++] = (dense_layer){.inputs = (int)t->dims[1], .outputs = (int)t->dims[0]};
  }
  shapes->count = count;
  return DT_OK;
}

/* ---- Any format ---- */

dt_status weights_load(model *m, const char *path, weights_share share, const char *names) {
  const file_format *format;
  DT_TRY(format_detect_weights(path, &format));
  if (!format_holds_weights(format)) {
    char list[FORMAT_LIST_BYTES];
    return DT_FAIL(DT_BAD_INPUT, "%s holds no weights: its format is %s. Give a %s file.", path, format->name,
                   format_list(format_holds_weights, list));
  }
  safetensors file = {0};
  dense_stack stack = {0};
  dt_status status;
  if (format->holds == HOLDS_TENSORS) {
    DT_TRY_GOTO(safetensors_open(path, &file));
    status = load_tensors(m, &file, share, names);
  } else {
    if (format->holds == HOLDS_FLAT_WEIGHTS) DT_TRY_GOTO(stack_of_net(&m->net, path, &stack));
    DT_TRY_GOTO(format->dense->read(path, &stack));
    status = load_stack(m, path, &stack, share);
  }
done:
  safetensors_close(&file);
  free(stack.values);
  return status;
}

dt_status weights_save(const model *m, const char *path, const file_format *format) {
  dense_stack stack;
  DT_TRY(stack_of_net(&m->net, path, &stack));
  DT_TRY(model_check_finite(m, path));
  stack.values = m->parameters;
  return format->dense->write(path, &stack);
}

dt_status weights_dense_shapes(const char *path, const char *names, dense_stack *shapes) {
  *shapes = (dense_stack){0};
  const file_format *format;
  DT_TRY(format_detect_weights(path, &format));
  dt_status status = DT_OK;
  if (format->holds == HOLDS_DENSE_LAYERS) {
    status = format->dense->read(path, shapes);
    free(shapes->values);
    shapes->values = NULL;
  } else if (format->holds == HOLDS_TENSORS) {
    safetensors file;
    status = safetensors_open(path, &file);
    if (status == DT_OK) status = stack_of_tensors(&file, names, shapes);
    safetensors_close(&file);
  }
  return status;
}
