/* The reference's transposed convolution and GRU, as plain loops over PyTorch's definitions. */
#include "tests/ops/reference.h"

#include <math.h>
#include <stdlib.h>

static const parameter *weight_of(const reference *r, int i) {
  return &r->spec.parameters[r->spec.stages[i].first_parameter];
}

/* ---- Each input pixel adds weight[in channel][out channel][tap] times itself to the outputs under it ----
 */

/* The first unit of the output pixel under a tap of an input pixel, or -1. Pixels count through all rows. */
static ptrdiff_t under_tap(const stage *s, int pixel, int tap) {
  const window *w = &s->window;
  int row = pixel / s->in.width / s->in.height;
  int y = pixel / s->in.width % s->in.height * w->stride_y - w->pad_y + tap / w->width;
  int x = pixel % s->in.width * w->stride_x - w->pad_x + tap % w->width;
  if (y < 0 || y >= s->out.height || x < 0 || x >= s->out.width) return -1;
  return (((ptrdiff_t)row * s->out.height + y) * s->out.width + x) * s->out.channels;
}

/* Forward, or with `dy` backward. */
static void spread(reference *r, int i, const double *x, const double *dy, double *dx) {
  const stage *s = &r->spec.stages[i];
  int taps = s->window.height * s->window.width, maps = s->out.channels, channels = s->in.channels;
  const double *weights = r->operands + weight_of(r, i)->offset;
  double *dw = r->gradient + weight_of(r, i)->offset;
  for (int pixel = 0; pixel < r->rows * s->in.height * s->in.width; pixel++)
    for (int tap = 0; tap < taps; tap++) {
      ptrdiff_t out = under_tap(s, pixel, tap);
      for (int c = 0; c < channels && out >= 0; c++)
        for (int map = 0; map < maps; map++) {
          int in = pixel * channels + c, k = (c * maps + map) * taps + tap;
          if (!dy) r->stages[i].sums[out + map] += x[in] * weights[k];
          if (dy) dw[k] += x[in] * dy[out + map];
          if (dy && dx) dx[in] += weights[k] * dy[out + map];
        }
    }
}

void reference_upconv(reference *r, int i, const double *x) {
  const stage *s = &r->spec.stages[i];
  for (int k = 0; k < r->rows * shape_units(s->out); k++)
    r->stages[i].sums[k] =
        stage_has_bias(s) ? r->state[PART_WEIGHTS][weight_of(r, i)[1].offset + (size_t)(k % s->out.channels)]
                          : 0;
  spread(r, i, x, NULL, NULL);
}

void reference_upconv_back(reference *r, int i, const double *x, double *dx) {
  const stage *s = &r->spec.stages[i];
  for (int k = 0; k < r->rows * shape_units(s->out) && stage_has_bias(s); k++)
    r->gradient[weight_of(r, i)[1].offset + (size_t)(k % s->out.channels)] += r->stages[i].dy[k];
  spread(r, i, x, r->stages[i].dy, dx);
}

/* ---- The GRU. Frames count through all rows, and the states are the stage's sums ---- */

typedef struct {
  double reset, update, candidate, recurrent; /* the last is W_hn h + b_hn */
  double before;                              /* the unit's state */
} cell;

static cell cell_at(const reference *r, int i, const double *x, int frame, int unit) {
  int units = r->spec.stages[i].out.channels;
  const double *h =
      frame % r->spec.stages[i].out.height ? r->stages[i].sums + (ptrdiff_t)(frame - 1) * units : NULL;
  double a[3];
  for (int gate = 0, line = unit; gate < 3; gate++, line += units) {
    const double *weights = r->operands + weight_of(r, i)->offset + (ptrdiff_t)line * units;
    a[gate] = r->state[PART_WEIGHTS][weight_of(r, i)[1].offset + (size_t)line];
    for (int k = 0; k < units && h; k++) a[gate] += weights[k] * h[k];
  }
  x += (ptrdiff_t)frame * 3 * units + unit;
  double reset = 1 / (1 + exp(-x[0] - a[0]));
  return (cell){reset, 1 / (1 + exp(-x[units] - a[1])), tanh(x[units + units] + reset * a[2]), a[2],
                h ? h[unit] : 0};
}

void reference_gru(reference *r, int i, const double *x) {
  shape out = r->spec.stages[i].out;
  for (int frame = 0; frame < r->rows * out.height; frame++)
    for (int unit = 0; unit < out.channels; unit++) {
      cell c = cell_at(r, i, x, frame, unit);
      r->stages[i].sums[frame * out.channels + unit] = (1 - c.update) * c.candidate + c.update * c.before;
    }
}

void reference_gru_back(reference *r, int i, const double *x, double *dx) {
  shape out = r->spec.stages[i].out;
  int units = out.channels;
  const parameter *weight = weight_of(r, i);
  for (int frame = r->rows * out.height - 1; frame >= 0; frame--)
    for (int unit = 0; unit < units; unit++) {
      cell c = cell_at(r, i, x, frame, unit);
      double *dh = r->stages[i].dy + (ptrdiff_t)frame * units,
             *earlier = frame % out.height ? dh - units : NULL;
      double d[3] = {[1] = dh[unit] * (c.before - c.candidate) * c.update * (1 - c.update),
                     [2] = dh[unit] * (1 - c.update) * (1 - c.candidate * c.candidate)};
      d[0] = d[2] * c.recurrent * c.reset * (1 - c.reset);
      if (earlier) earlier[unit] += dh[unit] * c.update;
      for (int gate = 0, line = unit; gate < 3; gate++, line += units) {
        double da = gate == 2 ? d[gate] * c.reset : d[gate];
        size_t first = weight->offset + (size_t)line * (size_t)units;
        dx[frame * 3 * units + line] += d[gate];
        r->gradient[weight[1].offset + (size_t)line] += da;
        for (int k = 0; k < units && earlier; k++) {
          r->gradient[first + (size_t)k] += da * r->stages[i].sums[(frame - 1) * units + k];
          earlier[k] += da * r->operands[first + (size_t)k];
        }
      }
    }
}
