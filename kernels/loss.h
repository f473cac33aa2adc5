/* The losses, of one row with n outputs y and targets t. A class label stands for a one-hot t; with a single
 * output it is t itself, 0 or 1. */
#pragma once

#include "kernels/portable.h"

typedef enum {
  LOSS_MSE,   /* sum((y - t)^2) / n */
  LOSS_MAE,   /* sum(|y - t|) / n */
  LOSS_BCE,   /* -sum(t log y + (1 - t) log(1 - y)) / n, from the input of the last stage's sigmoid */
  LOSS_XENT,  /* -sum(t log softmax(y)) */
  LOSS_SSE,   /* sum((y - t)^2) / 2 */
  LOSS_HUBER, /* sum((y - t)^2 / 2 where |y - t| < 1, and else |y - t| - 1/2) / n */
  /* Of a frame of a sequence, whose outputs are a mask on the noisy spectrum Y. With S the clean one,
   * a = (y |Y| + 1e-6)^0.3 and b = (|S| + 1e-6)^0.3: sum((a - b)^2 + 0.6 a b (1 - cos(arg S - arg Y))) / n.
   * That blends the squared errors of compressed magnitudes and spectra (Braun and Tashev, 2021). */
  LOSS_COMPRESSED,
  LOSS_POWER,   /* sum(|y - t|^exponent) */
  LOSS_BPTRAIN, /* sum((y - t)^2), but dz = y - t, without the last activation's slope */
  /* LOSS_POWER, with an output's dz times loss_likelihood_factor. That is the gradient of the likelihood
   * under a generalised Gaussian with a scale for each output (Chai, Du, Liu and Lee, 2019). */
  LOSS_LIKELIHOOD,
} loss_kind;

/* Its targets are three planes of n values. The slab has |S| and |Y| already divided by the clean RMS, and
 * target_mean and target_scale do not apply. */
enum { COMPRESSED_CLEAN, COMPRESSED_NOISY, COMPRESSED_COSINE, COMPRESSED_PLANES };

PORTABLE int loss_target_planes(loss_kind kind) { return kind == LOSS_COMPRESSED ? COMPRESSED_PLANES : 1; }

/* One output: z, and what the last activation makes of it. */
typedef struct {
  float z, y, slope; /* slope = dy/dz */
  float target;
  float noisy, cosine; /* LOSS_COMPRESSED, whose `target` is |S| */
} loss_output;

/* What the outputs of a row have in common. */
typedef struct {
  float share;                        /* 1 / n */
  float exponent;                     /* LOSS_POWER and LOSS_LIKELIHOOD */
  float weight_of_0, weight_of_1;     /* LOSS_BCE: what a target of 0 counts for, and one of 1 */
  float largest, log_sum, target_sum; /* LOSS_XENT: max(y), log(sum(exp(y - largest))) and sum(t) */
} loss_row;

/* An output's term of the loss, and the loss's derivative by its z. */
typedef struct {
  float loss, dz;
} loss_term;

/* A difference that is not finite must reach the gradient, where faults are seen. */
PORTABLE float loss_sign(float miss) { return isfinite(miss) ? (float)((miss > 0) - (miss < 0)) : miss; }

PORTABLE loss_term loss_of_output(loss_kind kind, loss_row row, loss_output out) {
  const float miss = out.y - out.target, size = fabsf(miss);
  loss_term term = {miss * miss, miss};
  switch (kind) {
  case LOSS_MSE: term.loss *= row.share, term.dz = 2 * row.share * miss * out.slope; break;
  case LOSS_MAE: term.loss = size * row.share, term.dz = loss_sign(miss) * row.share * out.slope; break;
  case LOSS_BCE: {
    const float share = row.share * (row.weight_of_0 + out.target * (row.weight_of_1 - row.weight_of_0));
    term.loss = (fmaxf(out.z, 0) - out.target * out.z + log1pf(expf(-fabsf(out.z)))) * share;
    term.dz = miss * share;
    break;
  }
  case LOSS_XENT: {
    const float log_p = out.y - row.largest - row.log_sum;
    term.loss = -out.target * log_p, term.dz = (expf(log_p) * row.target_sum - out.target) * out.slope;
    break;
  }
  case LOSS_SSE: term.loss *= 0.5f, term.dz = miss * out.slope; break;
  case LOSS_HUBER:
    term.loss = (size < 1 ? 0.5f * miss * miss : size - 0.5f) * row.share;
    term.dz = (size < 1 ? miss : loss_sign(miss)) * row.share * out.slope;
    break;
  case LOSS_POWER:
  case LOSS_LIKELIHOOD:
    term.loss = exp2f(row.exponent * log2f(size));
    term.dz = miss == 0 ? 0 : row.exponent * term.loss / miss * out.slope;
    break;
  case LOSS_BPTRAIN: break;
  case LOSS_COMPRESSED: {
    const float masked = out.y * out.noisy + 1e-6f, apart = 0.6f * (1 - out.cosine);
    const float a = exp2f(0.3f * log2f(masked)), b = exp2f(0.3f * log2f(out.target + 1e-6f));
    term.loss = ((a - b) * (a - b) + apart * a * b) * row.share;
    term.dz = (2 * (a - b) + apart * b) * (0.3f * a / masked * out.noisy) * row.share * out.slope;
    break;
  }
  }
  return term;
}

/* ---- What takes a sum over the whole bunch, which has `rows` live rows ---- */

/* A sum of zero has only terms without a gradient. */
PORTABLE float loss_reciprocal_mean(float sum, float rows) { return sum == 0 ? 0 : rows / sum; }

/* `sum` is that of the output's terms of the loss. */
PORTABLE float loss_likelihood_factor(float exponent, float sum, float rows) {
  return loss_reciprocal_mean(sum, rows) / exponent;
}

/* LOSS_XENT is linear in its targets, so PyTorch's label_smoothing and weight are a change of those. Target j
 * becomes this, times class j's weight, times the reciprocal mean of the rows' weights. A row weighs what its
 * label's class does, or 1 if its targets are probabilities. */
PORTABLE float loss_smooth_target(float target, float smoothing, int classes) {
  return (1 - smoothing) * target + smoothing / (float)classes;
}
