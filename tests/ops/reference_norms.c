/* The reference's batchnorm, layernorm and local response normalisation. */
#include "tests/ops/reference.h"

#include <math.h>

/* The values of a stage that share their statistics: a channel's, or in layernorm a pixel's. */
typedef struct {
  ptrdiff_t first, stride, count;
  bool is_measured; /* else the statistics are the running ones */
  double mean, variance;
} sample;

static ptrdiff_t pixels_of(const reference *r, const stage *s) {
  return (ptrdiff_t)r->rows * s->in.height * s->in.width;
}

static ptrdiff_t sample_count(const reference *r, const stage *s) {
  return s->kind == STAGE_BATCHNORM ? s->in.channels : pixels_of(r, s);
}

/* Where the stage's vector `which` has the channel of value k. */
static size_t place_of(const reference *r, const stage *s, int which, ptrdiff_t k) {
  return r->spec.parameters[s->first_parameter + which].offset + (size_t)(k % s->in.channels);
}

static double *value_of(const reference *r, const stage *s, int which, ptrdiff_t k) {
  return &r->state[PART_WEIGHTS][place_of(r, s, which, k)];
}

#define SAMPLE_EACH(k, a)                                                                                    \
  for (ptrdiff_t k = (a).first; (k) < (a).first + (a).count * (a).stride; (k) += (a).stride)

static sample sample_at(const reference *r, const stage *s, const double *x, ptrdiff_t index) {
  sample a = {index * s->in.channels, 1, s->in.channels, true};
  if (s->kind == STAGE_BATCHNORM)
    a = (sample){index, s->in.channels, pixels_of(r, s),
                 r->step && !r->spec.parameters[s->first_parameter].frozen};
  if (!a.is_measured) {
    a.mean = *value_of(r, s, NORM_RUNNING_MEAN, index);
    a.variance = *value_of(r, s, NORM_RUNNING_VAR, index);
    return a;
  }
  SAMPLE_EACH(k, a) a.mean += x[k] / (double)a.count;
  SAMPLE_EACH(k, a) a.variance += pow(x[k] - a.mean, 2) / (double)a.count;
  return a;
}

static double deviation(sample a) { return sqrt(a.variance + 1e-5); }

/* A pretended rank has this one's rows again, which changes the count alone. */
static void keep_running(reference *r, const stage *s, sample a) {
  double count = (double)r->step->bunch_rows * s->in.height * s->in.width;
  if (count < 2) return;
  double *mean = value_of(r, s, NORM_RUNNING_MEAN, a.first),
         *variance = value_of(r, s, NORM_RUNNING_VAR, a.first);
  *mean = 0.9 * *mean + 0.1 * a.mean;
  *variance = 0.9 * *variance + 0.1 * a.variance * count / (count - 1);
}

void reference_normalize(reference *r, int i, const double *x) {
  const stage *s = &r->spec.stages[i];
  for (ptrdiff_t index = 0; index < sample_count(r, s); index++) {
    sample a = sample_at(r, s, x, index);
    SAMPLE_EACH(k, a) {
      r->stages[i].sums[k] =
          *value_of(r, s, NORM_WEIGHT, k) * (x[k] - a.mean) / deviation(a) + *value_of(r, s, NORM_BIAS, k);
    }
    if (s->kind == STAGE_BATCHNORM && a.is_measured) keep_running(r, s, a);
  }
}

/* By the chain rule, through the mean and the variance. */
void reference_normalize_back(reference *r, int i, const double *x, double *dx) {
  const stage *s = &r->spec.stages[i];
  const double *dy = r->stages[i].dy;
  for (ptrdiff_t index = 0; index < sample_count(r, s); index++) {
    sample a = sample_at(r, s, x, index);
    double at_mean = 0, at_variance = 0;
    SAMPLE_EACH(k, a) {
      double direct = dy[k] * *value_of(r, s, NORM_WEIGHT, k) / deviation(a);
      r->gradient[place_of(r, s, NORM_WEIGHT, k)] += dy[k] * (x[k] - a.mean) / deviation(a);
      r->gradient[place_of(r, s, NORM_BIAS, k)] += dy[k];
      at_mean -= direct;
      at_variance -= direct * (x[k] - a.mean) / (2 * pow(deviation(a), 2));
      if (dx) dx[k] += direct;
    }
    if (!dx || !a.is_measured) continue;
    SAMPLE_EACH(k, a) dx[k] += (at_mean + at_variance * 2 * (x[k] - a.mean)) / (double)a.count;
  }
}

/* ---- Local response normalisation ---- */

static sample neighbours_of(const stage *s, ptrdiff_t k) {
  ptrdiff_t channel = k % s->in.channels, low = channel - s->lrn.size / 2, end = low + s->lrn.size;
  if (low < 0) low = 0;
  if (end > s->in.channels) end = s->in.channels;
  return (sample){k - channel + low, 1, end - low};
}

static double base_of(const stage *s, const double *x, ptrdiff_t k) {
  sample a = neighbours_of(s, k);
  double squares = 0;
  SAMPLE_EACH(j, a) squares += x[j] * x[j];
  return s->lrn.k + s->lrn.alpha * squares / s->lrn.size;
}

void reference_lrn(reference *r, int i, const double *x) {
  const stage *s = &r->spec.stages[i];
  for (ptrdiff_t k = 0; k < pixels_of(r, s) * s->in.channels; k++)
    r->stages[i].sums[k] = x[k] / pow(base_of(s, x, k), s->lrn.beta);
}

void reference_lrn_back(reference *r, int i, const double *x, double *dx) {
  const stage *s = &r->spec.stages[i];
  for (ptrdiff_t k = 0; dx && k < pixels_of(r, s) * s->in.channels; k++) {
    double dy = r->stages[i].dy[k], base = base_of(s, x, k);
    double at_base = -s->lrn.beta * dy * x[k] / pow(base, s->lrn.beta + 1);
    sample a = neighbours_of(s, k);
    dx[k] += dy / pow(base, s->lrn.beta);
    SAMPLE_EACH(j, a) dx[j] += at_base * s->lrn.alpha * 2 * x[j] / s->lrn.size;
  }
}
