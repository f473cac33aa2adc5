#include "src/weights/state_dict.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

void state_dict_mention(listed_names *list, const char *name, int length) {
  size_t used = strlen(list->text), capacity = sizeof list->text - used;
  if ((size_t)snprintf(list->text + used, capacity, "%s%.*s", used ? "," : "", length, name) >= capacity)
    memcpy(list->text + sizeof list->text - sizeof "...", "...", sizeof "...");
}

/* ---- Listing ---- */

#define GRU_LEAD "weight_ih_l"

/* The layer's tensor of this name, such as "bias", or NULL. A GRU's names end in its place in a stack. */
static const tensor *part_of(const safetensors *file, const state_dict_layer *l, const char *part) {
  char name[1024];
  bool is_stacked = l->is_gru && file_has_suffix(part, "_l0");
  snprintf(name, sizeof name, "%.*s%.*s%s", l->stem_length, l->weights->name, (int)strlen(part) - is_stacked,
           part, is_stacked ? l->weights->name + l->stem_length + strlen(GRU_LEAD) : "");
  return safetensors_find(file, name);
}

/* Whether the tensor stands for a layer, and if so for which. */
static bool leads_layer(const safetensors *file, const tensor *t, state_dict_layer *l) {
  bool is_weight = file_has_suffix(t->name, "weight");
  const char *gru = is_weight ? NULL : strstr(t->name, GRU_LEAD);
  const char *part = is_weight ? "weight" : gru ? gru : "running_mean";
  if (!file_has_suffix(t->name, part)) return false;
  int length = (int)strlen(t->name), stem = length - (int)strlen(part);
  bool has_dot = stem > 1 && t->name[stem - 1] == '.';
  *l = (state_dict_layer){.weights = t,
                          .is_gru = gru != NULL,
                          .name_length = has_dot ? stem - 1 : length,
                          .stem_length = stem,
                          .place = INT_MAX};
  l->has_statistics = part_of(file, l, "running_mean") != NULL;
  return is_weight || !part_of(file, l, "weight");
}

/* A layer goes by NAME or by NAME.weight. */
static bool goes_by(const state_dict_layer *l, const char *name, size_t length) {
  return (length == (size_t)l->name_length || length == strlen(l->weights->name)) &&
         strncmp(name, l->weights->name, length) == 0;
}

static bool lies_within(const state_dict_layer *l, const char *module, size_t length) {
  return strncmp(module, l->weights->name, length) == 0 && l->weights->name[length] == '.';
}

/* A name is a layer's, or else a module's, and then places the layers inside it that have no place yet. */
static dt_status place_name(state_dict *dict, const char *name, size_t length, int place) {
  state_dict_layer *end = dict->layers + dict->count;
  bool is_layer = false, is_known = false, is_new = false;
  listed_names known = {0};
  for (state_dict_layer *l = dict->layers; l < end; l++) is_layer |= goes_by(l, name, length);
  for (state_dict_layer *l = dict->layers; l < end; l++) {
    state_dict_mention(&known, l->weights->name, l->name_length);
    if (!(is_layer ? goes_by : lies_within)(l, name, length)) continue;
    is_known = true;
    if (l->place == INT_MAX) l->place = place, is_new = true;
  }
  if (is_new) return DT_OK;
  if (is_known)
    return DT_FAIL(DT_BAD_INPUT, "init_names has %.*s twice. Name each layer once.", (int)length, name);
  return DT_FAIL(DT_BAD_INPUT, "init_names has %.*s, but %s has no such layer. Choose from %s.", (int)length,
                 name, dict->file->file.path, known.text);
}

static int compare_layers(const void *first, const void *second) {
  const state_dict_layer *a = first, *b = second;
  if (a->place != b->place) return a->place < b->place ? -1 : 1;
  return strverscmp(a->weights->name, b->weights->name);
}

dt_status state_dict_list(const safetensors *file, const char *names, state_dict *dict) {
  *dict = (state_dict){.file = file};
  for (const tensor *t = file->tensors; t < file->tensors + file->count; t++) {
    state_dict_layer l;
    if (!leads_layer(file, t, &l)) continue;
    if (l.is_gru && file_has_suffix(t->name, "_reverse"))
      return DT_FAIL(DT_BAD_INPUT, "%s has %s, of a bidirectional GRU, but gru runs forward only.",
                     file->file.path, t->name);
    if (dict->count == NET_MAX_LAYERS)
      return DT_FAIL(DT_BAD_INPUT, "%s has more layers than the limit of %d.", file->file.path,
                     NET_MAX_LAYERS);
    dict->layers[dict->count++] = l;
  }
  for (int place = 0; names && *(names += strspn(names, ", ")); place++) {
    size_t length = strcspn(names, ", ");
    DT_TRY(place_name(dict, names, length, place));
    names += length;
  }
  qsort(dict->layers, (size_t)dict->count, sizeof *dict->layers, compare_layers);
  return DT_OK;
}

/* ---- Beside a net ---- */

bool state_dict_fits(const state_dict_layer *l, const net *n, const layer *own) {
  const parameter *first = &n->table[own->first_parameter];
  return l->has_statistics == (layer_parameter(n, own, "running_mean") != NULL) &&
         l->is_gru == (layer_parameter(n, own, "weight_ih_l0") != NULL) && l->weights->rank == first->rank &&
         memcmp(l->weights->dims, first->dims, (size_t)first->rank * sizeof *first->dims) == 0;
}

bool state_dict_takes(const state_dict *dict, const net *n, const tensor *t) {
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
    if (!l->partner || strncmp(t->name, l->weights->name, (size_t)l->stem_length) != 0) continue;
    /* A batchnorm with a fixed momentum has no use for its count. */
    if (l->has_statistics && t == part_of(dict->file, l, "num_batches_tracked")) return true;
    for (int i = 0; i < l->partner->parameter_count; i++)
      if (t == part_of(dict->file, l, n->table[l->partner->first_parameter + i].name)) return true;
  }
  return false;
}

/* PyTorch's layers may be made without a bias, and its normalisation without a weight. */
static dt_status read_parameter(const safetensors *file, const state_dict_layer *l, const parameter *p,
                                float *values) {
  const tensor *t = part_of(file, l, p->name);
  if (t && (size_t)tensor_count(t) == p->count) return safetensors_read_floats(file, t, values);
  if (t)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s: %s has not one value for each output of %s. If that went to the wrong layer, set init_names.",
        file->file.path, t->name, l->weights->name);
  if (p->role != PARAMETER_VECTOR)
    return DT_FAIL(DT_BAD_INPUT, "%s has %s, but no %s beside it. Save the whole state dict.",
                   file->file.path, l->weights->name, p->name);
  for (size_t i = 0; i < p->count; i++) values[i] = p->start == START_ONE;
  return DT_OK;
}

dt_status state_dict_read(const state_dict *dict, const net *n, float *parameters) {
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
    if (!l->partner) continue;
    const tensor *bias = part_of(dict->file, l, "bias");
    if (bias && l->partner->no_bias)
      return DT_FAIL(DT_BAD_INPUT, "%s has %s, but the net's layer has bias=false. Remove that.",
                     dict->file->file.path, bias->name);
    const parameter *first = &n->table[l->partner->first_parameter];
    for (const parameter *p = first; p < first + l->partner->parameter_count; p++)
      DT_TRY(read_parameter(dict->file, l, p, parameters + p->offset));
  }
  return DT_OK;
}
