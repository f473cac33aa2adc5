/* The reference's step: gather, activations, dropout, losses, optimisers and block momentum. */
#include "tests/ops/reference.h"

#include "base/bf16.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

/* Of a frame. A row that is no sequence counts as one. */
static int outputs_of(const reference *r) { return r->spec.stages[r->spec.stage_count - 1].out.channels; }
static int targets_of(const reference *r) {
  return outputs_of(r) * (r->spec.loss == LOSS_COMPRESSED ? 3 : 1);
}
static int frames_of(const reference *r) { return r->spec.stages[r->spec.stage_count - 1].out.height; }

/* `frame` counts through all rows. */
static bool is_live(const reference *r, int frame) {
  row_descriptor row = r->descriptors[frame / frames_of(r)];
  return !r->spec.gather.is_sequence || row.first + frame % frames_of(r) <= row.high;
}

reference *reference_create(const plan_spec *spec, arithmetic how, double exchange_factor) {
  reference *r;
  TEST_NEW(r, 1);
  *r = (reference){.spec = *spec, .arithmetic = how, .exchange_factor = exchange_factor};
  size_t rows = (size_t)(spec->rows > spec->eval_rows ? spec->rows : spec->eval_rows), patch_floats = 0;
  TEST_NEW(r->stages, (size_t)spec->stage_count);
  for (int i = 0; i < spec->stage_count; i++) {
    const stage *s = &spec->stages[i];
    reference_stage *at = &r->stages[i];
    size_t values = rows * (size_t)shape_units(s->out), floats = reference_patch_floats(s, (int)rows);
    at->sources = reference_sources(s);
    TEST_NEW(at->sums, values);
    TEST_NEW(at->outputs, values);
    TEST_NEW(at->dy, values);
    TEST_NEW(at->kept, values);
    TEST_NEW(at->choices, values);
    if (floats > patch_floats) patch_floats = floats;
  }
  for (int i = 0; i < spec->parameter_count; i++) r->parameters += spec->parameters[i].count;
  for (int part = 0; part < PART_COUNT; part++) TEST_NEW(r->state[part], r->parameters);
  TEST_NEW(r->gradient, r->parameters);
  TEST_NEW(r->block_start, r->parameters);
  TEST_NEW(r->operands, r->parameters);
  TEST_NEW(r->patches, patch_floats);
  TEST_NEW(r->inputs, rows * (size_t)shape_units(spec->stages[0].in));
  TEST_NEW(r->targets, rows * (size_t)frames_of(r) * (size_t)targets_of(r));
  TEST_NEW(r->row_losses, rows);
  return r;
}

void reference_destroy(reference *r) {
  for (reference_stage *at = r->stages; at < r->stages + r->spec.stage_count; at++)
    free(at->sources), free(at->sums), free(at->outputs), free(at->dy), free(at->kept), free(at->choices);
  for (int part = 0; part < PART_COUNT; part++) free(r->state[part]);
  free(r->gradient), free(r->block_start), free(r->operands), free(r->patches);
  free(r->inputs), free(r->targets), free(r->row_losses), free(r->stages), free(r);
}

double reference_stored(const reference *r, double value) {
  return r->arithmetic.bf16 ? bf16_to_float(bf16_from_float((float)value)) : value;
}

/* The CUDA backend splits a weight into two halves, and there a tie rounds away from zero. */
static double operand(const reference *r, double weight) {
  return r->arithmetic.bf16 ? reference_stored(r, weight * (1 + 0x1p-23)) : weight;
}

static double dropout_factor(const reference *r, const dropout *d, int row, int unit) {
  if (d->threshold == 0) return 1;
  if (!r->step) return d->eval_scale;
  return reference_draw(r, RANDOM_TAG(RANDOM_DROPOUT, d->layer), row, unit) < d->threshold ? 0
                                                                                           : d->train_scale;
}

/* ---- Gather ---- */

static double frame_value(const reference *r, const slab *data, int frame, int column) {
  const gather_spec *g = &r->spec.gather;
  ptrdiff_t at = (ptrdiff_t)frame * g->frame_width + column;
  double value = data->frame_type == DT_U8 ? (double)((const uint8_t *)data->frames)[at]
                                           : ((const float *)data->frames)[at];
  return g->mean ? (value - g->mean[column]) * g->scale[column] : value;
}

static double input_value(const reference *r, const slab *data, row_descriptor row, int unit) {
  const gather_spec *g = &r->spec.gather;
  int place = unit % g->frame_width, column = g->columns ? g->columns[place] : place;
  int frame = row.first + unit / g->frame_width, frames = 0;
  if (g->is_sequence) return frame > row.high ? 0 : frame_value(r, data, frame, column);
  if (unit / g->frame_width < g->context)
    return frame_value(r, data, frame < row.low ? row.low : frame > row.high ? row.high : frame, column);
  double sum = 0;
  for (; frames < NOISE_ESTIMATE_FRAMES && row.low + frames <= row.high; frames++)
    sum += frame_value(r, data, row.low + frames, column);
  return sum / frames;
}

/* The unit of the plain row that training shows at `unit`, or -1 for a zero. */
static int augmented_unit(const reference *r, int row, int unit) {
  augmentation a = r->spec.gather.augment;
  if (!r->step || !(a.crop || a.cutout || a.flip)) return unit;
  random_block drawn = random_philox(r->spec.seed, 0, (uint32_t)(r->step->global_row + row), r->step->step,
                                     RANDOM_TAG(RANDOM_AUGMENT, 0));
  int choices[] = {2 * a.crop + 1, 2 * a.crop + 1, a.height - a.cutout + 1, a.width - a.cutout + 1};
  for (int i = 0; i < 4; i++) choices[i] = (int)(drawn.word[i] * 0x1p-32 * choices[i]);

  shape in = r->spec.stages[0].in;
  int along_x = in.height * in.width > 1 ? in.channels : 1, along_y = along_x * a.width;
  int y = unit / along_y % a.height, x = unit / along_x % a.width;
  if (y >= choices[2] && y < choices[2] + a.cutout && x >= choices[3] && x < choices[3] + a.cutout) return -1;
  int from_y = y + choices[0] - a.crop,
      from_x = (a.flip && drawn.word[0] & 1 ? a.width - 1 - x : x) + choices[1] - a.crop;
  if (from_y < 0 || from_y >= a.height || from_x < 0 || from_x >= a.width) return -1;
  return unit + (from_y - y) * along_y + (from_x - x) * along_x;
}

static double target_value(const reference *r, const slab *data, int target, int output) {
  const gather_spec *g = &r->spec.gather;
  if (data->target_type == DT_I32) {
    int label = ((const int32_t *)data->targets)[target];
    return outputs_of(r) == 1 ? label : label == output;
  }
  double value = ((const float *)data->targets)[(ptrdiff_t)target * targets_of(r) + output];
  return g->target_mean && r->spec.loss != LOSS_COMPRESSED
             ? (value - g->target_mean[output]) * g->target_scale[output]
             : value;
}

static void gather(reference *r, const slab *data) {
  ptrdiff_t units = shape_units(r->spec.stages[0].in), targets = targets_of(r);
#pragma omp parallel for if (r->rows * units > 1 << 14)
  for (int row = 0; row < r->rows; row++) {
    row_descriptor descriptor = r->descriptors[row];
    for (int unit = 0; unit < units; unit++) {
      int source = augmented_unit(r, row, unit);
      double value = source < 0 ? 0 : input_value(r, data, descriptor, source);
      r->inputs[row * units + unit] =
          reference_stored(r, value * dropout_factor(r, &r->spec.gather.dropout, row, unit));
    }
    for (int t = 0, frame = row * frames_of(r); t < frames_of(r); t++, frame++)
      for (int j = 0; j < targets; j++)
        r->targets[frame * targets + j] =
            is_live(r, frame) ? target_value(r, data, descriptor.target + t, j) : 0;
  }
}

/* As torch.nn.functional.cross_entropy has it. Its mean divides by the labels' weights, or else by the
 * frames.
 */
static double divisor_of(const reference *r, bool has_labels) {
  const float *weights = r->spec.loss == LOSS_XENT && has_labels ? r->spec.class_weights : NULL;
  int n = outputs_of(r), frames = r->rows * frames_of(r);
  double divisor = 0;
  for (int k = 0; k < frames * n && weights; k++) divisor += weights[k % n] * r->targets[k];
  for (int frame = 0; frame < frames && !weights; frame++) divisor += is_live(r, frame);
  return divisor;
}

static void weigh_targets(reference *r) {
  const float *weights = r->spec.class_weights;
  int n = outputs_of(r), count = r->rows * frames_of(r) * n;
  double smoothing = r->spec.label_smoothing;
  for (int k = 0; k < count; k++)
    r->targets[k] = (r->targets[k] + smoothing * (1.0 / n - r->targets[k])) * (weights ? weights[k % n] : 1);
}

/* ---- Activations and losses ---- */

static double activated(activation a, double z) {
  switch (a.kind) {
  case ACTIVATION_NONE: return z;
  case ACTIVATION_SIGMOID: return 1 / (1 + exp(-z));
  case ACTIVATION_TANH: return tanh(z);
  case ACTIVATION_RELU: return z < 0 ? 0 : z;
  case ACTIVATION_LEAKY_RELU: return z < 0 ? a.argument * z : z;
  case ACTIVATION_GELU: return z * erfc(-z / sqrt(2)) / 2;
  case ACTIVATION_SILU: return z / (1 + exp(-z));
  case ACTIVATION_SCALE: return a.argument * z;
  }
  abort();
}

/* Within `margin` of a kink, it is that of the other side. */
static double slope_at(activation a, double z, double margin) {
  double y = activated(a, z);
  bool positive = (z > 0) != (fabs(z) < margin);
  switch (a.kind) {
  case ACTIVATION_NONE: return 1;
  case ACTIVATION_SIGMOID: return y * (1 - y);
  case ACTIVATION_TANH: return 1 - y * y;
  case ACTIVATION_RELU: return positive;
  case ACTIVATION_LEAKY_RELU: return positive ? 1 : a.argument;
  case ACTIVATION_GELU: return erfc(-z / sqrt(2)) / 2 + z * exp(-z * z / 2) / sqrt(2 * M_PI);
  case ACTIVATION_SILU: return y + (1 - y) / (1 + exp(-z));
  case ACTIVATION_SCALE: return a.argument;
  }
  abort();
}

/* One frame's loss. Sets `dy` to its gradient at the outputs y. */
static double frame_loss(const reference *r, const double *y, const double *t, double *dy) {
  int n = outputs_of(r);
  double loss = 0, exponentials = 0, mass = 0;
  for (int j = 0; j < n && r->spec.loss == LOSS_XENT; j++) exponentials += exp(y[j]), mass += t[j];
  for (int j = 0; j < n; j++) {
    double miss = y[j] - t[j], sign = (miss > 0) - (miss < 0);
    switch (r->spec.loss) {
    case LOSS_MSE: loss += miss * miss / n, dy[j] = 2 * miss / n; break;
    case LOSS_SSE: loss += miss * miss / 2, dy[j] = miss; break;
    case LOSS_BPTRAIN: loss += miss * miss, dy[j] = miss; break;
    case LOSS_HUBER:
      loss += (fabs(miss) < 1 ? miss * miss / 2 : fabs(miss) - 0.5) / n;
      dy[j] = fmax(-1, fmin(miss, 1)) / n;
      break;
    case LOSS_POWER:
    case LOSS_LIKELIHOOD:
      loss += pow(fabs(miss), r->spec.loss_exponent);
      dy[j] = miss == 0 ? 0 : r->spec.loss_exponent * sign * pow(fabs(miss), r->spec.loss_exponent - 1);
      break;
    case LOSS_MAE:
      loss += fabs(miss) / n, dy[j] = (fabs(miss) < r->arithmetic.doubt ? -sign : sign) / n;
      break;
    case LOSS_BCE: {
      double weight = r->step && r->spec.class_weights ? r->spec.class_weights[(int)t[j]] : 1;
      loss -= weight * (t[j] * log(y[j]) + (1 - t[j]) * log(1 - y[j])) / n;
      dy[j] = weight * ((1 - t[j]) / (1 - y[j]) - t[j] / y[j]) / n;
      break;
    }
    case LOSS_COMPRESSED: {
      double masked = y[j] * t[n + j] + 1e-6, a = pow(masked, 0.3), b = pow(t[j] + 1e-6, 0.3);
      loss += (pow(a - b, 2) + 0.6 * a * b * (1 - t[2 * n + j])) / n;
      dy[j] = (2 * (a - b) + 0.6 * b * (1 - t[2 * n + j])) * 0.3 * pow(masked, -0.7) * t[n + j] / n;
      break;
    }
    case LOSS_XENT:
      loss -= t[j] * log(exp(y[j]) / exponentials);
      dy[j] = mass * exp(y[j]) / exponentials - t[j];
      break;
    }
  }
  return loss;
}

static void scale_by_likelihood(const reference *r, const double *y, double *dy) {
  int n = outputs_of(r);
  for (int j = 0; j < n; j++) {
    double mean = 0;
    for (int k = j; k < r->rows * n; k += n)
      mean += pow(fabs(y[k] - r->targets[k]), r->spec.loss_exponent) / r->rows;
    for (int k = j; k < r->rows * n; k += n) dy[k] /= r->spec.loss_exponent * mean;
  }
}

/* ---- Forward and backward ---- */

static double *inputs_of(const reference *r, int i, int which) {
  int from = r->spec.stages[i].inputs[which];
  return from == NET_INPUT ? r->inputs : r->stages[from].outputs;
}

static void stage_forward(reference *r, int i) {
  const stage *s = &r->spec.stages[i];
  reference_stage *at = &r->stages[i];
  ptrdiff_t units = shape_units(s->out);
  if (!r->step && r->spec.gather.is_sequence && stage_looks_ahead(s)) {
    size_t width = (size_t)s->in.channels * (size_t)s->in.width;
    for (int frame = 0; frame < r->rows * frames_of(r); frame++)
      if (!is_live(r, frame)) memset(inputs_of(r, i, 0) + (size_t)frame * width, 0, width * sizeof(double));
  }
  reference_operate(r, i, inputs_of(r, i, 0));
  for (ptrdiff_t k = 0; s->kind == STAGE_ADD && k < r->rows * units; k++)
    at->sums[k] += inputs_of(r, i, 1)[k];
#pragma omp parallel for if (r->rows * units > 1 << 14)
  for (int row = 0; row < r->rows; row++)
    for (int unit = 0; unit < units; unit++) {
      ptrdiff_t k = row * units + unit;
      at->kept[k] = dropout_factor(r, &s->dropout, row, unit);
      at->outputs[k] = activated(s->activation, at->sums[k]) * at->kept[k];
      if (i < r->spec.stage_count - 1) at->outputs[k] = reference_stored(r, at->outputs[k]);
    }
}

double reference_forward(reference *r, const slab *data, int64_t first_row, int rows, const step_args *step) {
  r->rows = rows;
  r->descriptors = data->rows + first_row;
  r->step = step;
#pragma omp parallel for if (r->parameters > 1 << 16)
  for (size_t k = 0; k < r->parameters; k++) r->operands[k] = operand(r, r->state[PART_WEIGHTS][k]);
  gather(r, data);
  double weight = step && rows > 0 ? rows / divisor_of(r, data->target_type == DT_I32) : 1;
  if (step && r->spec.loss == LOSS_XENT) weigh_targets(r);
  for (int i = 0; i < r->spec.stage_count; i++) stage_forward(r, i);
  reference_stage *last = &r->stages[r->spec.stage_count - 1];
  double loss = 0;
  memset(r->row_losses, 0, (size_t)rows * sizeof *r->row_losses);
  for (int frame = 0; frame < rows * frames_of(r); frame++) {
    ptrdiff_t k = (ptrdiff_t)frame * outputs_of(r);
    double share = is_live(r, frame) * weight;
    double term =
        share * frame_loss(r, last->outputs + k, r->targets + (ptrdiff_t)frame * targets_of(r), last->dy + k);
    loss += term, r->row_losses[frame / frames_of(r)] += term;
    for (int j = 0; j < outputs_of(r); j++) last->dy[k + j] *= share;
  }
  if (r->spec.loss == LOSS_LIKELIHOOD) scale_by_likelihood(r, last->outputs, last->dy);
  return loss;
}

void reference_backward(reference *r) {
  for (size_t k = 0; k < r->parameters; k++) r->gradient[k] = 0;
  for (int i = 0; i < r->spec.stage_count - 1; i++)
    memset(r->stages[i].dy, 0, (size_t)r->rows * (size_t)shape_units(r->spec.stages[i].out) * sizeof(double));
  for (int i = r->spec.stage_count - 1; i >= 0; i--) {
    const stage *s = &r->spec.stages[i];
    reference_stage *at = &r->stages[i];
    size_t values = (size_t)r->rows * (size_t)shape_units(s->out);
    bool last = i == r->spec.stage_count - 1;
    activation a = last && r->spec.loss == LOSS_BPTRAIN ? (activation){ACTIVATION_NONE} : s->activation;
    double margin = r->arithmetic.doubt > 0 ? r->arithmetic.doubt * root_mean_square(at->sums, values) : 0;
#pragma omp parallel for if (values > 1 << 14)
    for (size_t k = 0; k < values; k++)
      at->dy[k] *= (last ? r->step->row_weight : at->kept[k]) * slope_at(a, at->sums[k], margin);
    for (int k = 0; k < s->input_count; k++)
      reference_operate_back(r, i, inputs_of(r, i, k),
                             s->inputs[k] == NET_INPUT ? NULL : r->stages[s->inputs[k]].dy);
  }
  for (const parameter *p = r->spec.parameters; p < r->spec.parameters + r->spec.parameter_count; p++)
    if (p->frozen) memset(r->gradient + p->offset, 0, p->count * sizeof(double));
}

/* ---- Updates ---- */

static void update_one(reference *r, size_t k, double gradient, double decay) {
  const step_args *step = r->step;
  double *w = &r->state[PART_WEIGHTS][k], *m = &r->state[PART_MOMENT][k],
         *v = &r->state[PART_SECOND_MOMENT][k];
  if (r->spec.optimizer.kind == OPTIMIZER_SGD) {
    *m = step->momentum * *m + gradient + decay * *w;
    *w -= step->lr * (r->spec.optimizer.nesterov ? gradient + decay * *w + step->momentum * *m : *m);
    return;
  }
  *w *= 1 - step->lr * decay;
  *m = ADAMW_BETA1 * *m + (1 - ADAMW_BETA1) * gradient;
  *v = ADAMW_BETA2 * *v + (1 - ADAMW_BETA2) * gradient * gradient;
  *w -= step->lr * *m * step->adam_first / (sqrt(*v) * step->adam_second + ADAMW_EPSILON);
}

double reference_step(reference *r, const slab *data, const step_args *step) {
  double loss = reference_forward(r, data, step->first_row, step->rows, step);
  reference_backward(r);
  double scale = r->spec.exchange == EXCHANGE_BLOCK ? 1 : r->exchange_factor, clip = r->spec.optimizer.clip;
  if (clip > 0) {
    double norm = scale * root_mean_square(r->gradient, r->parameters) * sqrt((double)r->parameters);
    scale *= fmin(1, clip / (norm + 1e-6));
  }
  for (const parameter *p = r->spec.parameters; p < r->spec.parameters + r->spec.parameter_count; p++) {
    if (!parameter_is_trained(p)) continue;
#pragma omp parallel for if (p->count > 1 << 16)
    for (size_t k = p->offset; k < p->offset + p->count; k++)
      update_one(r, k, scale * r->gradient[k], p->rank > 1 ? r->spec.optimizer.weight_decay : 0);
  }
  return loss * r->exchange_factor;
}

void reference_block_begin(reference *r, double momentum) {
  for (size_t k = 0; k < r->parameters; k++) {
    r->state[PART_WEIGHTS][k] += momentum * r->state[PART_BLOCK_DELTA][k];
    r->block_start[k] = r->state[PART_WEIGHTS][k];
  }
}

void reference_block_end(reference *r, double momentum) {
  double mean = r->exchange_factor / (r->spec.ranks ? r->spec.ranks->size : 1);
  for (const parameter *p = r->spec.parameters; p < r->spec.parameters + r->spec.parameter_count; p++)
    for (size_t k = p->offset; k < p->offset + p->count && !p->frozen; k++) {
      for (int part = PART_WEIGHTS; part < PART_BLOCK_DELTA; part++) r->state[part][k] *= mean;
      if (p->role == PARAMETER_STATISTIC) continue;
      double *delta = &r->state[PART_BLOCK_DELTA][k];
      *delta = momentum * *delta + r->state[PART_WEIGHTS][k] - r->block_start[k];
    }
}
