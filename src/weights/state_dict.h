/* The layers of a safetensors file, as PyTorch names them: NAME.weight, and beside it perhaps NAME.bias and a
 * batchnorm's NAME.running_mean and NAME.running_var; or a GRU's NAME.weight_ih_l0 and the rest,
 * with l1 and so on for the later layers of a stack. */
#pragma once

#include "src/formats/model/safetensors.h"
#include "src/net/net.h"

typedef struct {
  const tensor *weights; /* or the running mean of a batchnorm that has none. Its rank tells the kind */
  bool has_statistics;   /* which tell a batchnorm from a layernorm */
  bool is_gru;
  int name_length;      /* of NAME, the start of the weights' name */
  int stem_length;      /* of what all its tensors' names start with: NAME and the dot */
  int place;            /* in init_names; INT_MAX if it is not there */
  const layer *partner; /* NULL while it is left over */
} state_dict_layer;

typedef struct {
  const safetensors *file;
  state_dict_layer layers[NET_MAX_LAYERS]; /* by init_names, then in natural order: fc2 before fc10 */
  int count;
} state_dict;

/* `names` is the key init_names, or NULL. The file outlives the list. */
dt_status state_dict_list(const safetensors *file, const char *names, state_dict *dict);

/* Whether the two are of one kind and shape. */
bool state_dict_fits(const state_dict_layer *l, const net *n, const layer *own);

/* Whether the tensor belongs to a layer that has a partner. */
bool state_dict_takes(const state_dict *dict, const net *n, const tensor *t);

/* Reads each paired layer to its place in the net's parameters. A missing bias is zero. */
dt_status state_dict_read(const state_dict *dict, const net *n, float *parameters);

/* A comma list for a message. What does not fit ends in "...". */
typedef struct {
  char text[1024];
} listed_names;

void state_dict_mention(listed_names *list, const char *name, int length);
