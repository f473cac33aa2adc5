#include "src/weights/state_dict.h"

#include "base/log.h"
#include "src/model/model_file.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char weight_suffix[] = "weight";

/* A comma list for a message. What does not fit ends in "...". */
typedef struct {
  char text[1024];
} listed_names;

static void list_name(listed_names *list, const char *name, int length) {
  size_t used = strlen(list->text), capacity = sizeof list->text - used;
  if ((size_t)snprintf(list->text + used, capacity, "%s%.*s", used ? "," : "", length, name) >= capacity)
    memcpy(list->text + sizeof list->text - sizeof "...", "...", sizeof "...");
}

static void name_list_add_layer(listed_names *list, const state_dict_layer *l) {
  list_name(list, l->weights->name, l->name_length);
}

/* ---- Listing ---- */

static state_dict_layer layer_of(const safetensors *file, const tensor *weights) {
  int length = (int)strlen(weights->name), stem = length - (int)strlen(weight_suffix);
  char bias[1024];
  snprintf(bias, sizeof bias, "%.*sbias", stem, weights->name);
  bool has_dot = stem > 1 && weights->name[stem - 1] == '.';
  return (state_dict_layer){weights, safetensors_find(file, bias), has_dot ? stem - 1 : length, INT_MAX,
                            NULL};
}

/* A layer goes by NAME or by NAME.weight. */
static dt_status place_name(state_dict *dict, const char *name, size_t length, int place) {
  listed_names known = {0};
  for (state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
    name_list_add_layer(&known, l);
    bool fits = length == (size_t)l->name_length || length == strlen(l->weights->name);
    if (!fits || strncmp(name, l->weights->name, length) != 0) continue;
    if (l->place != INT_MAX)
      return DT_FAIL(DT_BAD_INPUT, "init_names has %.*s twice. Name each layer once.", (int)length, name);
    l->place = place;
    return DT_OK;
  }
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
    if (!file_has_suffix(t->name, weight_suffix)) continue;
    if (dict->count == NET_MAX_LAYERS)
      return DT_FAIL(DT_BAD_INPUT, "%s has more layers than the limit of %d.", file->file.path,
                     NET_MAX_LAYERS);
    dict->layers[dict->count++] = layer_of(file, t);
  }
  for (int place = 0; names && *(names += strspn(names, ", ")); place++) {
    size_t length = strcspn(names, ", ");
    DT_TRY(place_name(dict, names, length, place));
    names += length;
  }
  qsort(dict->layers, (size_t)dict->count, sizeof *dict->layers, compare_layers);
  return DT_OK;
}

/* ---- Pairing. The rank of a weight tensor is its layer's kind. ---- */

static bool same_shape(const tensor *a, const tensor *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

dt_status state_dict_pair(state_dict *dict, const net *n, const layer *own, int index) {
  tensor wanted = parameter_tensor(&n->table[own->first_parameter]);
  listed_names left = {0};
  char shape_text[TENSOR_TEXT_BYTES], text[256];
  for (state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
    if (l->partner) continue;
    if (same_shape(l->weights, &wanted)) {
      l->partner = own;
      return DT_OK;
    }
    snprintf(text, sizeof text, "%.50s (%s)", l->weights->name, tensor_format_shape(l->weights, shape_text));
    list_name(&left, text, (int)strlen(text));
  }
  layer_format(own, text);
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s does not fit the net, whose weighted layer %d, %s, is %s (outputs first). The file has %s left. "
      "Check the layers' sizes and the input's width; `train` takes only the first layers with init_layers.",
      dict->file->file.path, index + 1, text, tensor_format_shape(&wanted, shape_text),
      *left.text ? left.text : "no layer");
}

/* ---- Reporting ---- */

/* Whether the names first differ in a number, as layer2.fc and layer10.fc do. */
static bool number_orders(const char *a, const char *b) {
  size_t at = 0;
  while (a[at] && a[at] == b[at]) at++;
  if (at > 0 && isdigit((unsigned char)a[at - 1]) &&
      (isdigit((unsigned char)a[at]) || isdigit((unsigned char)b[at])))
    return true;
  return isdigit((unsigned char)a[at]) && isdigit((unsigned char)b[at]);
}

static void warn_of_guesses(const state_dict *dict) {
  listed_names guessed = {0}, order = {0};
  const state_dict_layer *end = dict->layers + dict->count;
  for (const state_dict_layer *a = dict->layers; a < end; a++) {
    bool is_guess = false, has_equal = false;
    for (const state_dict_layer *b = dict->layers; b < end; b++) {
      if (a == b || !same_shape(a->weights, b->weights) || !(a->partner || b->partner)) continue;
      has_equal = true;
      is_guess |= a->place == b->place && !number_orders(a->weights->name, b->weights->name);
    }
    if (is_guess) name_list_add_layer(&guessed, a);
    if (has_equal) name_list_add_layer(&order, a);
  }
  if (*guessed.text)
    log_warning("%s has layers of equal shape whose names do not give their order: %s. They are taken as "
                "init_names=%s. Give that key with the names in forward order.",
                dict->file->file.path, guessed.text, order.text);
}

static bool is_taken(const state_dict *dict, const tensor *t) {
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++)
    if (l->partner && (t == l->weights || t == l->biases)) return true;
  return false;
}

static dt_status report_leftovers(const state_dict *dict, bool whole) {
  const safetensors *file = dict->file;
  listed_names left = {0};
  bool has_layer = false, has_normalisation = false;
  for (const tensor *t = file->tensors; t < file->tensors + file->count; t++) {
    if (is_taken(dict, t)) continue;
    list_name(&left, t->name, (int)strlen(t->name));
    has_layer |= file_has_suffix(t->name, weight_suffix);
    has_normalisation |= file_has_suffix(t->name, weight_suffix) && t->rank == 1;
  }
  if (whole && has_layer)
    return DT_FAIL(
        DT_BAD_INPUT, "%s has tensors that no layer of the net takes: %s. %s", file->file.path, left.text,
        has_normalisation
            ? "A weight of one dimension is a BatchNorm's or the like: fold it into the layer before it."
            : "Add their layers to net; `train` takes only the first layers with init_layers.");
  if (*left.text)
    (whole || has_normalisation ? log_warning : log_info)("%s has tensors that are left over: %s",
                                                          file->file.path, left.text);
  return DT_OK;
}

dt_status state_dict_report(const state_dict *dict, const net *n, bool whole) {
  log_info("the layers of %s:", dict->file->file.path);
  for (const layer *own = n->layers; own < n->layers + n->count; own++)
    for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
      if (l->partner != own) continue;
      char text[LAYER_TEXT_BYTES], name[LAYER_NAME_BYTES];
      layer_format(own, text);
      log_info("  %.*s goes to position %s, %s", l->name_length, l->weights->name,
               net_layer_name(n, (int)(own - n->layers), name), text);
    }
  warn_of_guesses(dict);
  return report_leftovers(dict, whole);
}

/* ---- Reading ---- */

dt_status state_dict_read(const state_dict *dict, const net *n, float *parameters) {
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++) {
    if (!l->partner) continue;
    const parameter *bias = layer_parameter(n, l->partner, "bias");
    DT_TRY(safetensors_read_floats(dict->file, l->weights,
                                   parameters + layer_parameter(n, l->partner, "weight")->offset));
    if (bias) memset(parameters + bias->offset, 0, bias->count * sizeof *parameters);
    if (!l->biases) continue;
    if (!bias)
      return DT_FAIL(DT_BAD_INPUT, "%s has %s, but the net's layer has bias=false. Remove that.",
                     dict->file->file.path, l->biases->name);
    if (tensor_count(l->biases) != l->weights->dims[0])
      return DT_FAIL(DT_BAD_INPUT, "%s: %s has not one value for each output of %s. Save it again.",
                     dict->file->file.path, l->biases->name, l->weights->name);
    DT_TRY(safetensors_read_floats(dict->file, l->biases, parameters + bias->offset));
  }
  return DT_OK;
}
