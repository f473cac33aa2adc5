#include "src/weights/guesses.h"

#include "base/log.h"

#include <ctype.h>
#include <string.h>

/* The length of what the names start with alike. */
static size_t shared_length(const char *a, const char *b) {
  size_t at = 0;
  while (a[at] && a[at] == b[at]) at++;
  return at;
}

/* Whether the names first differ in a number, as layer2.fc and layer10.fc do. */
static bool number_orders(const char *a, const char *b) {
  size_t at = shared_length(a, b);
  bool a_goes_on = isdigit((unsigned char)a[at]), b_goes_on = isdigit((unsigned char)b[at]);
  if (at > 0 && isdigit((unsigned char)a[at - 1])) return a_goes_on || b_goes_on;
  return a_goes_on && b_goes_on;
}

/* ---- A residual's two branches, of which neither comes first ---- */

static bool shortcut_holds(const net *n, const layer *residual, const layer *l) {
  return l && l >= &n->layers[residual->shortcut] && l < &n->layers[residual->end];
}

/* The one that has `a` in its body and `b` in its shortcut, or NULL. */
static const layer *residual_between(const net *n, const layer *a, const layer *b) {
  for (const layer *l = n->layers; l < a; l++)
    if (a < &n->layers[l->shortcut] && shortcut_holds(n, l, b)) return l;
  return NULL;
}

/* Whether the name, from the word in which it parts from the other, is what published nets call a shortcut.
 */
static bool says_shortcut(const char *name, const char *other) {
  size_t at = shared_length(name, other);
  while (at > 0 && name[at - 1] != '.') at--;
  return strstr(name + at, "downsample") || strstr(name + at, "shortcut") || strstr(name + at, "skip");
}

/* Whether, beside this name from its body, all the layers that went to its shortcut are named as one. */
static bool shortcut_is_named(const state_dict *dict, const net *n, const layer *residual, const char *body) {
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++)
    if (shortcut_holds(n, residual, l->partner) &&
        (!says_shortcut(l->weights->name, body) || says_shortcut(body, l->weights->name)))
      return false;
  return true;
}

/* ---- Normalisation, which is named after the layer that it follows ---- */

/* "layer1.0.bn2" has the module "layer1.0." and the number "2". Either may be empty. */
typedef struct {
  const char *module, *number;
  int module_length, number_length;
} name_parts;

static name_parts parts_of(const state_dict_layer *l) {
  const char *name = l->weights->name;
  int number = l->name_length, module = l->name_length;
  while (number > 0 && isdigit((unsigned char)name[number - 1])) number--;
  while (module > 0 && name[module - 1] != '.') module--;
  return (name_parts){name, name + number, module, l->name_length - number};
}

static bool are_namesakes(const state_dict_layer *first, const state_dict_layer *second) {
  name_parts a = parts_of(first), b = parts_of(second);
  return a.module_length == b.module_length && a.number_length == b.number_length &&
         memcmp(a.module, b.module, (size_t)a.module_length) == 0 &&
         memcmp(a.number, b.number, (size_t)a.number_length) == 0;
}

/* As bn1 follows conv1, where layer1.0.bn1 does not. */
static bool alone_follows_namesake(const state_dict *dict, const state_dict_layer *norm,
                                   const state_dict_layer *rival) {
  const state_dict_layer *before = NULL;
  for (const state_dict_layer *l = dict->layers; l < dict->layers + dict->count; l++)
    if (l->partner && l->partner < norm->partner && (!before || l->partner > before->partner)) before = l;
  return norm->weights->rank == 1 && before && before->weights->rank > 1 && are_namesakes(before, norm) &&
         !are_namesakes(before, rival);
}

/* ---- The warning ---- */

/* `first` was taken, and `second` would have fitted in its place. */
static bool is_guess(const state_dict *dict, const net *n, const state_dict_layer *first,
                     const state_dict_layer *second) {
  const char *a = first->weights->name, *b = second->weights->name;
  if (first->place != second->place) return false;
  const layer *residual = residual_between(n, first->partner, second->partner);
  if (residual) return !shortcut_is_named(dict, n, residual, a);
  return !number_orders(a, b) && !alone_follows_namesake(dict, first, second);
}

void guesses_warn(const state_dict *dict, const net *n) {
  const state_dict_layer *layers = dict->layers;
  bool is_doubted[NET_MAX_LAYERS] = {0};
  for (int i = 0; i < dict->count; i++)
    for (int j = i + 1; j < dict->count && layers[i].partner; j++)
      if (state_dict_fits(&layers[j], n, layers[i].partner) && is_guess(dict, n, &layers[i], &layers[j]))
        is_doubted[i] = is_doubted[j] = true;

  /* init_names puts its layers before their equals, so the advice lists those too. */
  listed_names doubted = {0}, order = {0};
  for (int j = 0; j < dict->count; j++) {
    bool has_doubted_equal = false;
    for (int i = 0; i < dict->count; i++)
      has_doubted_equal |=
          is_doubted[i] && layers[i].partner && state_dict_fits(&layers[j], n, layers[i].partner);
    if (is_doubted[j]) state_dict_mention(&doubted, layers[j].weights->name, layers[j].name_length);
    if (has_doubted_equal) state_dict_mention(&order, layers[j].weights->name, layers[j].name_length);
  }
  if (*doubted.text)
    log_warning("%s has layers of equal shape whose names do not give their order: %s. They are taken as "
                "init_names=%s. Give that key with the names in the net's order.",
                dict->file->file.path, doubted.text, order.text);
}
