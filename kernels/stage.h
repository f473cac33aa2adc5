/* What a backend is asked to compute: stages, a loss, an optimiser, and the rows that they run on.
 * Plain data, the same on the host and on a device.
 *
 * A row's *units* are numbered in (y, x, channel) order. A flat row of n values has n channels and one pixel.
 * Random draws are keyed by that number (base/random.h).
 *
 * In a *sequence* (sequence.h) y is time: every shape is T frames high, and a flat frame is one pixel wide.
 */
#pragma once

#include "base/type.h"
#include "kernels/activation.h"
#include "kernels/augment.h"
#include "kernels/loss.h"
#include "kernels/parameter.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int channels, height, width;
} shape;

static inline int shape_units(shape s) { return s.channels * s.height * s.width; }

static inline bool shape_equals(shape a, shape b) {
  return a.channels == b.channels && a.height == b.height && a.width == b.width;
}

/* The values of each of its `frames` as channels. A row that is no sequence counts as one frame. */
static inline shape shape_flat(shape s, int frames) {
  const shape flat = {shape_units(s) / frames, frames, 1};
  return flat;
}

/* ---- Stages: z = operation(inputs), and the output is y = dropout(activation(z)) ----
 *
 * Backward keeps one tensor for a stage, called dy: the loss's gradient at the operation's result. */

typedef enum {
  STAGE_DENSE, /* the input may be an image; the output is flat. In a sequence, of each frame */
  STAGE_CONV,
  STAGE_UPCONV,    /* the transposed convolution: the dgrad of stage_of_matrix, and a bias */
  STAGE_AVGPOOL,   /* divides by the whole window, padding included */
  STAGE_MAXPOOL,   /* the first of equal cells wins, in row order */
  STAGE_STOCHPOOL, /* see below */
  STAGE_COPY,      /* keeps the shape, or turns images to or from flat values in (channel, y, x) order */
  STAGE_ADD,       /* of two inputs */
  STAGE_BATCHNORM, /* see below, for all three */
  STAGE_LAYERNORM,
  STAGE_LRN,
  STAGE_GRU,     /* the recurrence alone: see gru.h */
  STAGE_HISTORY, /* puts earlier frames before a row's own: see sequence.h */
} stage_kind;

/* Stochastic pooling, with a = max(cell, 0) over the cells that lie inside the image. Training takes the
 * 16-bit draw d of the output unit (RANDOM_POOL, the stage's `layer`) and picks the first cell, in row order,
 * at which the running sum of a exceeds (d + 0.5) / 65536 times the whole sum. Evaluation gives sum(a * a) /
 * sum(a). A window whose sum is zero gives zero and passes no gradient. */

/* Batchnorm and layernorm give weight * (x - mean) / sqrt(variance + NORM_EPSILON) + bias, with a weight and
 * a bias for each channel. Layernorm takes the mean and the biased variance of each pixel's channels.
 *
 * Batchnorm takes those of each channel, over all pixels of the step's `bunch_rows` live rows, and so over
 * the ranks (bunch_ranks in plan_spec.h). Forward then moves the running statistics by BATCHNORM_MOMENTUM
 * towards the mean and the unbiased variance. With fewer than two values a channel they stay, and z is the
 * bias. Evaluation, and a stage whose weight is frozen, take the running statistics and leave them as they
 * are. */
#define NORM_EPSILON 1e-5
#define BATCHNORM_MOMENTUM 0.1

/* Their parameters, from the stage's first. Layernorm has the first two. */
enum { NORM_WEIGHT, NORM_BIAS, NORM_RUNNING_MEAN, NORM_RUNNING_VAR };

/* Local response normalisation: z[c] = x[c] / (k + alpha / size * the sum of x[j]^2)^beta, over the pixel's
 * channels j from c - size / 2 to c + (size - 1) / 2. */
typedef struct {
  int size;
  double alpha, beta, k;
} response_norm;

/* The pads are those before the first pixel. After the last, the output's shape says how far windows go. */
typedef struct {
  int height, width, stride_y, stride_x, pad_y, pad_x;
  int dilation_y, dilation_x; /* from one tap to the next: 1, except in a convolution */
} window;

static inline bool window_is_dilated(const window *w) { return w->dilation_y > 1 || w->dilation_x > 1; }

/* The lines from a window's first tap to its last. */
static inline int window_reach_y(const window *w) { return (w->height - 1) * w->dilation_y + 1; }

/* Training zeroes a unit whose 16-bit draw (RANDOM_DROPOUT, `layer`) is below `threshold` and multiplies the
 * others by `train_scale`. Evaluation multiplies every unit by `eval_scale`. */
typedef struct {
  uint32_t threshold; /* the rate times 65536, rounded; 0 means no dropout, and the scales are not read */
  float train_scale, eval_scale;
  int layer;
} dropout;

enum { STAGE_MAX_INPUTS = 2, NET_INPUT = -1 };

typedef struct {
  stage_kind kind;
  int inputs[STAGE_MAX_INPUTS], input_count; /* earlier stages, or NET_INPUT. All have the shape `in` */
  shape in, out;
  window window; /* convolutions and pools */
  int groups;    /* at least 1. A convolution's output channels read only the input channels of their group */
  response_norm lrn;
  activation activation;
  dropout dropout;
  int layer;                            /* the operation's index in the net */
  int first_parameter, parameter_count; /* its rows of the table; a matrix comes first */
} stage;

/* Whether its parameters are a matrix of weights, and then perhaps a bias. */
static inline bool stage_has_weights(const stage *s) {
  return s->kind == STAGE_DENSE || s->kind == STAGE_CONV || s->kind == STAGE_UPCONV || s->kind == STAGE_GRU;
}

/* The dense stage or convolution that has the same matrix. That of an upconv or a GRU leads from the output's
 * shape to the input's. */
static inline stage stage_of_matrix(const stage *s) {
  stage mirror = *s;
  if (s->kind != STAGE_UPCONV && s->kind != STAGE_GRU) return mirror;
  mirror.kind = s->kind == STAGE_GRU ? STAGE_DENSE : STAGE_CONV;
  mirror.in = s->out, mirror.out = s->in;
  return mirror;
}

static inline bool stage_has_bias(const stage *s) { return stage_has_weights(s) && s->parameter_count > 1; }

/* Whether it is a convolution with neither dilation nor groups. */
static inline bool stage_is_plain_conv(const stage *s) {
  return s->kind == STAGE_CONV && s->groups == 1 && !window_is_dilated(&s->window);
}

/* The input channels that one output channel reads. */
static inline int stage_group_inputs(const stage *s) { return s->in.channels / s->groups; }

/* The weights of one output channel of a dense stage or a convolution. */
static inline int stage_fan_in(const stage *s) {
  return s->kind == STAGE_CONV ? stage_group_inputs(s) * s->window.height * s->window.width
                               : shape_units(s->in) / s->out.height;
}

/* ---- The optimiser, by PyTorch's formulas ---- */

typedef enum { OPTIMIZER_SGD, OPTIMIZER_ADAMW } optimizer_kind;

#define ADAMW_BETA1 0.9
#define ADAMW_BETA2 0.999
#define ADAMW_EPSILON 1e-8

typedef struct {
  optimizer_kind kind;
  bool has_momentum; /* SGD keeps a velocity: some step's momentum is not zero */
  float weight_decay;
  float clip;    /* the gradient is multiplied by min(1, clip / (norm + 1e-6)); 0 is off */
  bool nesterov; /* SGD steps by the gradient plus momentum times the new velocity */
} optimizer;

/* ---- Rows ---- */

enum { NOISE_ESTIMATE_FRAMES = 6 };

/* How a row is made of a slab's frames. */
typedef struct {
  int32_t first;     /* the window's first frame; it may lie before `low` */
  int32_t low, high; /* the sentence's first and last frame: window frames are clamped to these */
  int32_t target;    /* the row of the slab's targets */
} row_descriptor;

/* Data on the device. */
typedef struct {
  const void *frames;  /* [frames][frame_width] */
  const void *targets; /* [targets][outputs] DT_F32 or [targets] DT_I32; NULL if only outputs are wanted */
  const row_descriptor *rows; /* in the order of use */
  dt_type frame_type;         /* DT_F32 or DT_U8 */
  dt_type target_type;        /* DT_F32 values or DT_I32 class labels */
} slab;

/* How the gather turns frames into the first stage's input: `context` frames one after another, then, with
 * `noise_estimate`, the mean of the first NOISE_ESTIMATE_FRAMES frames of low..high (or of all, if fewer).
 * Column c of each is (value - mean[c]) * scale[c]. The arrays are host memory, copied when a plan is made.
 */
typedef struct {
  int frame_width, context;
  bool is_sequence; /* `context` is then its T, and sequence.h holds in place of the clamping */
  bool noise_estimate;
  const float *mean, *scale; /* [frame_width]; both NULL for none */
  const int32_t *columns; /* [frame_width]: place p of a frame takes column columns[p]; NULL for p itself */
  const float *target_mean,
      *target_scale; /* [outputs], applied alike to DT_F32 targets; both NULL for none */
  dropout dropout;
  /* Before the dropout, for rows of one frame. A flat first stage has the image in (channel, y, x) order. */
  augmentation augment;
} gather_spec;

/* What differs from one step to the next. Steps read these on the device, so one graph serves them all. */
typedef struct {
  int64_t first_row;  /* this rank's first descriptor in the slab */
  int32_t rows;       /* this rank's live rows, from 0 to the plan's `rows`; the rest have no gradient */
  int32_t global_row; /* the place of this rank's first row in the global bunch: it keys the draws */
  int32_t bunch_rows; /* the live rows of all ranks; under EXCHANGE_BLOCK, `rows` */
  uint32_t step;      /* from 0 over the whole run: it keys the draws */
  float row_weight;   /* the gradient is this times the sum over rows: 1 / (rows in the global bunch) */
  float lr, momentum; /* AdamW does not read `momentum` */
  float adam_first, adam_second; /* 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t), for t = step + 1 */
} step_args;
