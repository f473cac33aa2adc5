/* The layers of a safetensors file: NAME.weight, and NAME.bias if there is one. The file holds no order, so a
 * layer of the net takes the first of its shape: by init_names, then in natural order, fc2 before fc10. */
#pragma once

#include "src/formats/model/safetensors.h"
#include "src/net/net.h"

typedef struct {
  const tensor *weights, *biases; /* `biases` may be NULL */
  int name_length;                /* of NAME, the start of the weights' name */
  int place;                      /* in init_names; INT_MAX if it is not there */
  const layer *partner;           /* NULL while it is left over */
} state_dict_layer;

typedef struct {
  const safetensors *file;
  state_dict_layer layers[NET_MAX_LAYERS];
  int count;
} state_dict;

/* `names` is the key init_names, or NULL. The file outlives the list. */
dt_status state_dict_list(const safetensors *file, const char *names, state_dict *dict);

/* Finds the partner of the net's weighted layer `index` (from 0). */
dt_status state_dict_pair(state_dict *dict, const net *n, const layer *own, int index);

/* Logs the pairs, and warns where their order was a guess. It names what is left over, and refuses a layer
 * among that if the file is to be taken `whole`. */
dt_status state_dict_report(const state_dict *dict, const net *n, bool whole);

/* Reads each paired layer to its place in the net's parameters. A missing bias is zero. */
dt_status state_dict_read(const state_dict *dict, const net *n, float *parameters);
