/* Which of a file's layers goes to which of a net's. */
#pragma once

#include "src/weights/state_dict.h"

/* How much of the net a file gives. Zeroed, it gives all, and holds no more. */
typedef struct {
  int layers;    /* if not 0, only the first so many weighted layers */
  bool new_head; /* else: all but the last, and the file may hold another dense layer for that one */
} weights_share;

typedef struct {
  const layer *layers[NET_MAX_LAYERS];
  int count;
} weighted_layers;

weighted_layers pairing_list_weighted(const net *n);

/* How many are taken from a file that has `found` weighted layers, where the net has `own`. */
dt_status pairing_count(const char *path, int found, int own, weights_share share, int *taken);

/* Refuses `found` for the net's weighted layer `index`, from 0, unless it fits. */
dt_status pairing_check(const char *path, const state_dict_layer *found, const net *n, int index);

/* For a dtrain model, whose layers are numbered. */
dt_status pairing_in_order(state_dict *dict, const net *n, weights_share share);

/* For a state dict from elsewhere: each layer of the net takes the first that is left of its kind and shape.
 * Logs the pairs, warns where their order was a guess, and names what is left over. */
dt_status pairing_by_shape(state_dict *dict, const net *n, weights_share share);
