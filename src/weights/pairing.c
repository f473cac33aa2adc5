#include "src/weights/pairing.h"

#include "base/log.h"
#include "src/model/model_file.h"
#include "src/weights/guesses.h"

#include <string.h>

weighted_layers pairing_list_weighted(const net *n) {
  weighted_layers list = {0};
  for (int i = 0; i < n->count; i++)
    if (n->layers[i].parameter_count > 0) list.layers[list.count++] = &n->layers[i];
  return list;
}

enum { DESCRIPTION_BYTES = TENSOR_TEXT_BYTES + 32 };

/* "10x784", or "64, a batchnorm". Returns `text`. */
static const char *describe(const state_dict_layer *l, char text[DESCRIPTION_BYTES]) {
  char shape_text[TENSOR_TEXT_BYTES];
  snprintf(text, DESCRIPTION_BYTES, "%s%s", tensor_format_shape(l->weights, shape_text),
           l->has_statistics       ? ", a batchnorm"
           : l->is_gru             ? ", a gru"
           : l->weights->rank == 1 ? ", a layernorm"
                                   : "");
  return text;
}

static const char *advice_on_misfit(const weighted_layers *own, const net *n, int index) {
  bool is_head =
      index > 0 && index == own->count - 1 && n->table[own->layers[index]->first_parameter].rank == 2;
  return is_head ? "Check the layers' sizes; `train` starts the last layer afresh with new_head=true."
                 : "Check the layers' sizes and the input's width; `train` takes only the first layers with "
                   "init_layers.";
}

/* ---- In order ---- */

dt_status pairing_count(const char *path, int found, int own, weights_share share, int *taken) {
  *taken = share.layers ? share.layers : own - share.new_head;
  if (!share.layers && found != own && found != *taken)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has %d weighted layers, but the net has %d. Check that the file is whole and is of "
                   "this net; `train` takes only its first layers with init_layers.",
                   path, found, own);
  if (*taken > found || *taken > own - share.new_head)
    return DT_FAIL(DT_BAD_INPUT,
                   "init_layers is %d, but %s has %d weighted layers and the net has %d%s. Lower it.", *taken,
                   path, found, own - share.new_head, share.new_head ? " before its new head" : "");
  return DT_OK;
}

dt_status pairing_check(const char *path, const state_dict_layer *found, const net *n, int index) {
  weighted_layers own = pairing_list_weighted(n);
  if (state_dict_fits(found, n, own.layers[index])) return DT_OK;
  tensor wanted = parameter_tensor(&n->table[own.layers[index]->first_parameter]);
  char text[LAYER_TEXT_BYTES], own_shape[TENSOR_TEXT_BYTES], found_text[DESCRIPTION_BYTES];
  return DT_FAIL(DT_BAD_INPUT,
                 "%s does not fit the net: its weighted layer %d is %s (outputs first), but the net's, %s, "
                 "is %s. %s",
                 path, index + 1, describe(found, found_text), layer_format(own.layers[index], text),
                 tensor_format_shape(&wanted, own_shape), advice_on_misfit(&own, n, index));
}

dt_status pairing_in_order(state_dict *dict, const net *n, weights_share share) {
  weighted_layers own = pairing_list_weighted(n);
  int taken;
  DT_TRY(pairing_count(dict->file->file.path, dict->count, own.count, share, &taken));
  for (int i = 0; i < taken; i++) {
    DT_TRY(pairing_check(dict->file->file.path, &dict->layers[i], n, i));
    dict->layers[i].partner = own.layers[i];
  }
  return DT_OK;
}

/* ---- By shape ---- */

static dt_status take_first_fit(state_dict *dict, const net *n, const weighted_layers *own, int index) {
  const layer *partner = own->layers[index];
  listed_names left = {0};
  char description[DESCRIPTION_BYTES], text[DESCRIPTION_BYTES + 128];
  for (state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
    if (l->partner) continue;
    if (state_dict_fits(l, n, partner)) {
      l->partner = partner;
      return DT_OK;
    }
    snprintf(text, sizeof text, "%.100s (%s)", l->weights->name, describe(l, description));
    state_dict_mention(&left, text, (int)strlen(text));
  }
  tensor wanted = parameter_tensor(&n->table[partner->first_parameter]);
  char name[LAYER_NAME_BYTES];
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s does not fit the net, whose weighted layer %d, %s at position %s, is %s (outputs first). "
      "The file has %s left. %s",
      dict->file->file.path, index + 1, layer_format(partner, text),
      net_layer_name(n, (int)(partner - n->layers), name), tensor_format_shape(&wanted, description),
      *left.text ? left.text : "no layer", advice_on_misfit(own, n, index));
}

static void log_pairs(const state_dict *dict, const net *n) {
  char text[LAYER_TEXT_BYTES], name[LAYER_NAME_BYTES];
  log_info("the layers of %s:", dict->file->file.path);
  for (int i = 0; i < n->count; i++)
    for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++)
      if (l->partner == &n->layers[i])
        log_info("  %.*s goes to position %s, %s", l->name_length, l->weights->name,
                 net_layer_name(n, i, name), layer_format(l->partner, text));
}

/* Tensors may be left over, but layers only as far as the share says. */
static dt_status report_leftovers(const state_dict *dict, const net *n, weights_share share) {
  const safetensors *file = dict->file;
  listed_names left = {0};
  for (const tensor *t = file->tensors; t < file->tensors + file->count; t++)
    if (!state_dict_takes(dict, n, t)) state_dict_mention(&left, t->name, (int)strlen(t->name));
  int layers = 0, dense = 0, norms = 0;
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++)
    if (!l->partner) layers++, dense += l->weights->rank == 2, norms += l->weights->rank == 1;
  bool is_old_head = share.new_head && layers == 1 && dense == 1;
  if (!share.layers && layers > 0 && !is_old_head)
    return DT_FAIL(
        DT_BAD_INPUT, "%s has tensors that no layer of the net takes: %s. %s", file->file.path, left.text,
        norms == layers ? "They are a BatchNorm's or a LayerNorm's: add batchnorm or layernorm to net."
                        : "Add their layers to net; `train` takes only the first layers with init_layers.");
  bool is_expected = (share.layers || is_old_head) && norms == 0;
  if (*left.text)
    (is_expected ? log_info : log_warning)("%s has tensors that are left over: %s", file->file.path,
                                           left.text);
  return DT_OK;
}

dt_status pairing_by_shape(state_dict *dict, const net *n, weights_share share) {
  weighted_layers own = pairing_list_weighted(n);
  int taken = own.count - share.new_head;
  if (share.layers) DT_TRY(pairing_count(dict->file->file.path, dict->count, own.count, share, &taken));
  for (int i = 0; i < own.count && i < taken; i++) DT_TRY(take_first_fit(dict, n, &own, i));
  log_pairs(dict, n);
  guesses_warn(dict, n);
  return report_leftovers(dict, n, share);
}
