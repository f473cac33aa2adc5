/* A model's weights, to and from files that hold nothing else: safetensors, .wts, .bin and .txt. */
#pragma once

#include "src/formats/weights/dense.h"
#include "src/model/model.h"
#include "src/weights/pairing.h"

/* Overwrites that share of a built model's weighted layers with those of a file in any weight format. They
 * are matched in order, or those of a state dict by shape and `names`, which is the key init_names or NULL. A
 * layer of another shape is refused. */
dt_status weights_load(model *m, const char *path, weights_share share, const char *names);

/* Writes the weights in a format that has `dense`, which only dense layers fit. */
dt_status weights_save(const model *m, const char *path, const file_format *format);

/* The shapes, without values, of the layers in a .wts or safetensors file. None for a file that has other
 * layers than dense ones, or no shapes. */
dt_status weights_dense_shapes(const char *path, const char *names, dense_stack *shapes);
