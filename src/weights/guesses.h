/* A state dict holds no order, so layers of one kind and shape are taken in the order of their names. This
 * tells where the names do not bear that order out. */
#pragma once

#include "src/weights/state_dict.h"

/* For a dict whose layers have their partners. */
void guesses_warn(const state_dict *dict, const net *n);
