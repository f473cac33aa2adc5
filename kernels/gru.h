/* The GRU's cell, by PyTorch's formulas, for both backends. A STAGE_GRU reads x = W_ih input + b_ih from the
 * dense stage before it. Its own parameters make a = W_hh h + b_hh of the last frame's state h, and then
 *
 *   r = sigmoid(x_r + a_r)     u = sigmoid(x_u + a_u)     n = tanh(x_n + r a_n)     h' = n + u (h - n).
 *
 * x and a are [GRU_GATES][units]. The stage's z is h', and h starts at zero. */
#pragma once

#include "kernels/portable.h"

enum { GRU_RESET, GRU_UPDATE, GRU_NEW, GRU_GATES };

/* One unit's value for each gate. */
typedef struct {
  float reset, update, fresh;
} gru_triple;

/* What forward keeps of one unit, for backward. */
typedef struct {
  float r, u, n, a_n;
} gru_gates;

PORTABLE gru_gates gru_open(gru_triple x, gru_triple a) {
  const float r = math_sigmoid(x.reset + a.reset);
  const gru_gates gates = {r, math_sigmoid(x.update + a.update), math_tanh(x.fresh + r * a.fresh), a.fresh};
  return gates;
}

PORTABLE float gru_next_state(gru_gates g, float h) { return g.n + g.u * (h - g.n); }

/* The gradient at x, given that at h'. The gradient at a is the same, but for `fresh` times r. That at h is
 * u dh' + da W_hh. */
PORTABLE gru_triple gru_backward(gru_gates g, float h, float dh) {
  const float fresh = dh * (1 - g.u) * (1 - g.n * g.n);
  const gru_triple dx = {fresh * g.a_n * g.r * (1 - g.r), dh * (h - g.n) * g.u * (1 - g.u), fresh};
  return dx;
}
