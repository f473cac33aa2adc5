/* The reference's operations. A table says which input units lie under each output pixel, and that makes a
 * dense stage a convolution with one pixel. */
#include "tests/ops/reference.h"

#include "base/random.h"

#include <cblas.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>

static int output_pixels(const stage *s) { return s->out.height * s->out.width; }

static window window_of(const stage *s) {
  return s->kind == STAGE_DENSE ? (window){s->in.height / s->out.height, s->in.width, 1, 1, 0, 0, 1, 1}
                                : s->window;
}

/* In (channel, y, x) order, like PyTorch's weights. */
int *reference_sources(const stage *s) {
  window w = window_of(s);
  int *sources, *next;
  next = TEST_NEW(sources, (size_t)output_pixels(s) * (size_t)(s->in.channels * w.height * w.width));
  for (int pixel = 0; pixel < output_pixels(s); pixel++)
    for (int channel = 0; channel < s->in.channels; channel++)
      for (int cell = 0; cell < w.height * w.width; cell++) {
        int y = pixel / s->out.width * w.stride_y - w.pad_y + cell / w.width * w.dilation_y;
        int x = pixel % s->out.width * w.stride_x - w.pad_x + cell % w.width * w.dilation_x;
        bool inside = y >= 0 && y < s->in.height && x >= 0 && x < s->in.width;
        *next++ = inside ? (y * s->in.width + x) * s->in.channels + channel : -1;
      }
  return sources;
}

uint32_t reference_draw(const reference *r, uint32_t tag, int row, int unit) {
  uint32_t global_row = (uint32_t)(r->step->global_row + row);
  return random_half(random_philox(r->spec.seed, (uint32_t)unit / 8, global_row, r->step->step, tag),
                     (uint32_t)unit);
}

double root_mean_square(const double *values, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += values[i] * values[i];
  return count ? sqrt(sum / (double)count) : 0;
}

/* ---- Stages with weights ---- */

/* c[m][n] = keep * c + a[m][k] b[k][n]. The threads share the longer side of c. */
static void multiply(int m, int n, int k, const double *a, bool a_transposed, const double *b,
                     bool b_transposed, double keep, double *c) {
#pragma omp parallel if ((double)m * n * k > 1e6)
  {
    omp_set_num_threads(1);
    int side = m > n ? m : n, share = (side - 1) / omp_get_num_threads() + 1;
    int first = share * omp_get_thread_num(), count = side - first < share ? side - first : share;
    ptrdiff_t row = m > n ? first : 0, column = m > n ? 0 : first;
    if (count > 0)
      cblas_dgemm(CblasRowMajor, a_transposed ? CblasTrans : CblasNoTrans,
                  b_transposed ? CblasTrans : CblasNoTrans, m > n ? count : m, m > n ? n : count, k, 1,
                  a + row * (a_transposed ? 1 : k), a_transposed ? m : k, b + column * (b_transposed ? k : 1),
                  b_transposed ? k : n, keep, c + row * n + column, n);
  }
}

/* A patch holds every input channel. So a convolution with groups is one by a block-diagonal matrix. */
static int patch_size(const stage *s) { return stage_fan_in(s) * s->groups; }

/* Where the matrix has weight k. */
static size_t diagonal_place(const stage *s, size_t k) {
  if (s->groups == 1) return k;
  size_t fan_in = (size_t)stage_fan_in(s), map = k / fan_in,
         group = map / (size_t)(s->out.channels / s->groups);
  return map * (size_t)patch_size(s) + group * fan_in + k % fan_in;
}

/* For the caller to free. */
static double *matrix_of(const reference *r, const stage *s) {
  const parameter *weight = &r->spec.parameters[s->first_parameter];
  double *matrix;
  TEST_NEW(matrix, weight->count * (size_t)s->groups);
  for (size_t k = 0; k < weight->count; k++) matrix[diagonal_place(s, k)] = r->operands[weight->offset + k];
  return matrix;
}

static size_t row_patch_floats(const stage *s) { return (size_t)output_pixels(s) * (size_t)patch_size(s); }

/* Patches are made for a batch of rows at a time, to bound their memory. */
static int batch_rows(const stage *s, int rows) {
  size_t most = (1u << 22) / row_patch_floats(s) + 1;
  return (size_t)rows < most ? rows : (int)most;
}

size_t reference_patch_floats(const stage *s, int rows) {
  return s->kind == STAGE_DENSE || s->kind == STAGE_CONV ? (size_t)batch_rows(s, rows) * row_patch_floats(s)
                                                         : 0;
}

static void make_patches(reference *r, int i, const double *inputs, int rows) {
  const stage *s = &r->spec.stages[i];
  const int *sources = r->stages[i].sources;
  size_t size = row_patch_floats(s), units = (size_t)shape_units(s->in);
#pragma omp parallel for if (rows * size > 1 << 16)
  for (size_t row = 0; row < (size_t)rows; row++)
    for (size_t k = 0; k < size; k++)
      r->patches[row * size + k] = sources[k] < 0 ? 0 : inputs[row * units + (size_t)sources[k]];
}

static void add_patches(reference *r, int i, double *dx, int rows) {
  const stage *s = &r->spec.stages[i];
  const int *sources = r->stages[i].sources;
  size_t size = row_patch_floats(s), units = (size_t)shape_units(s->in);
#pragma omp parallel for if (rows * size > 1 << 16)
  for (size_t row = 0; row < (size_t)rows; row++)
    for (size_t k = 0; k < size; k++)
      if (sources[k] >= 0) dx[row * units + (size_t)sources[k]] += r->patches[row * size + k];
}

static void weigh(reference *r, int i, const double *inputs) {
  const stage *s = &r->spec.stages[i];
  reference_stage *at = &r->stages[i];
  int maps = s->out.channels, fan_in = patch_size(s);
  const parameter *weight = &r->spec.parameters[s->first_parameter];
  double *matrix = matrix_of(r, s);
  for (size_t position = 0; position < (size_t)r->rows * (size_t)output_pixels(s); position++)
    for (size_t map = 0; map < (size_t)maps; map++)
      at->sums[position * (size_t)maps + map] =
          stage_has_bias(s) ? r->state[PART_WEIGHTS][weight[1].offset + map] : 0;
  for (ptrdiff_t first = 0, rows; (rows = batch_rows(s, r->rows - (int)first)) > 0; first += rows) {
    make_patches(r, i, inputs + first * shape_units(s->in), (int)rows);
    multiply((int)rows * output_pixels(s), maps, fan_in, r->patches, false, matrix, true, 1,
             at->sums + first * shape_units(s->out));
  }
  bool rounds =
      r->arithmetic.rounds_before_bias && s->kind == STAGE_CONV && s->groups == 1 && stage_has_bias(s);
  for (size_t k = 0; rounds && k < (size_t)r->rows * (size_t)shape_units(s->out); k++) {
    double bias = r->state[PART_WEIGHTS][weight[1].offset + k % (size_t)maps];
    at->sums[k] = reference_stored(r, at->sums[k] - bias) + bias;
  }
  free(matrix);
}

static void weigh_back(reference *r, int i, const double *inputs, double *dx) {
  const stage *s = &r->spec.stages[i];
  reference_stage *at = &r->stages[i];
  int maps = s->out.channels, fan_in = patch_size(s);
  const parameter *weight = &r->spec.parameters[s->first_parameter];
  double *matrix = matrix_of(r, s), *weights, *biases = r->gradient + weight->offset + weight->count;
  TEST_NEW(weights, weight->count * (size_t)s->groups);
  for (ptrdiff_t position = 0; stage_has_bias(s) && position < (ptrdiff_t)r->rows * output_pixels(s);
       position++)
    for (int map = 0; map < maps; map++) biases[map] += at->dy[position * maps + map];
  for (ptrdiff_t first = 0, rows; (rows = batch_rows(s, r->rows - (int)first)) > 0; first += rows) {
    const double *dy = at->dy + first * shape_units(s->out);
    int positions = (int)rows * output_pixels(s);
    make_patches(r, i, inputs + first * shape_units(s->in), (int)rows);
    multiply(maps, fan_in, positions, dy, true, r->patches, false, 1, weights);
    if (!dx) continue;
    multiply(positions, fan_in, maps, dy, false, matrix, false, 0, r->patches);
    add_patches(r, i, dx + first * shape_units(s->in), (int)rows);
  }
  for (size_t k = 0; k < weight->count; k++) r->gradient[weight->offset + k] += weights[diagonal_place(s, k)];
  free(matrix), free(weights);
}

/* ---- Pools and copies ---- */

/* One unit's window. */
typedef struct {
  const double *image;
  const int *cells; /* input units, or -1 in the padding */
  int count;
} pool_window;

static pool_window window_under(const reference *r, int i, const double *image, int unit) {
  int count = r->spec.stages[i].window.height * r->spec.stages[i].window.width;
  return (pool_window){image, r->stages[i].sources + (ptrdiff_t)unit * count, count};
}

static double cell_value(pool_window w, int k) { return w.cells[k] < 0 ? 0 : w.image[w.cells[k]]; }

static double sum_powers(pool_window w, int power) {
  double sum = 0;
  for (int k = 0; k < w.count; k++) {
    double a = cell_value(w, k) > 0 ? cell_value(w, k) : 0;
    sum += power == 2 ? a * a : a;
  }
  return sum;
}

static int first_largest(pool_window w, int except) {
  int best = -1;
  for (int k = 0; k < w.count; k++)
    if (w.cells[k] >= 0 && w.cells[k] != except && (best < 0 || w.image[w.cells[k]] > w.image[best]))
      best = w.cells[k];
  return best;
}

static int first_past(pool_window w, double mark) {
  double running = 0;
  for (int k = 0; k < w.count; k++) {
    if (cell_value(w, k) <= 0) continue;
    running += cell_value(w, k);
    if (running > mark) return w.cells[k];
  }
  return -1;
}

static double pool_largest(pool_window w, double margin, int *choice) {
  int best = first_largest(w, -1), second = margin > 0 ? first_largest(w, best) : -1;
  *choice = second >= 0 && w.image[best] - w.image[second] < margin ? second : best;
  return w.image[best];
}

static double pool_drawn(pool_window w, uint32_t draw, double doubt, int *choice) {
  double sum = sum_powers(w, 1), mark = (draw + 0.5) / 65536 * sum;
  *choice = first_past(w, mark);
  if (doubt > 0) {
    int below = first_past(w, mark - doubt * sum), above = first_past(w, mark + doubt * sum);
    *choice = below != *choice || above < 0 ? below : above;
  }
  return *choice < 0 ? 0 : w.image[*choice];
}

/* The input unit that has the same place in its frame, counted in (channel, y, x) order. */
static int copied_unit(const stage *s, int unit) {
  int frame = shape_units(s->out) / s->out.height, within = unit % frame, pixels = frame / s->in.channels;
  int place = within % s->out.channels * s->out.width + within / s->out.channels;
  return unit - within + place % pixels * s->in.channels + place / pixels;
}

static double pool_unit(reference *r, int i, const double *image, int row, int unit, double margin) {
  const stage *s = &r->spec.stages[i];
  int *choice = &r->stages[i].choices[(ptrdiff_t)row * shape_units(s->out) + unit];
  if (s->kind == STAGE_COPY || s->kind == STAGE_ADD) {
    *choice = copied_unit(s, unit);
    return image[*choice];
  }
  pool_window w = window_under(r, i, image, unit);
  if (s->kind == STAGE_MAXPOOL) return pool_largest(w, margin, choice);
  if (s->kind == STAGE_STOCHPOOL && r->step)
    return pool_drawn(w, reference_draw(r, RANDOM_TAG(RANDOM_POOL, s->layer), row, unit),
                      r->arithmetic.doubt / 4, choice);
  if (s->kind == STAGE_STOCHPOOL) return sum_powers(w, 1) > 0 ? sum_powers(w, 2) / sum_powers(w, 1) : 0;
  double sum = 0;
  for (int k = 0; k < w.count; k++) sum += cell_value(w, k);
  return sum / w.count;
}

static void pool(reference *r, int i, const double *inputs) {
  const stage *s = &r->spec.stages[i];
  ptrdiff_t in = shape_units(s->in), units = shape_units(s->out);
  double margin = r->arithmetic.doubt * root_mean_square(inputs, (size_t)(r->rows * in));
#pragma omp parallel for if (r->rows * in > 1 << 14)
  for (int row = 0; row < r->rows; row++)
    for (int unit = 0; unit < units; unit++)
      r->stages[i].sums[row * units + unit] = pool_unit(r, i, inputs + row * in, row, unit, margin);
}

static void pool_unit_back(const reference *r, int i, int row, int unit, double *dx) {
  const stage *s = &r->spec.stages[i];
  ptrdiff_t at = (ptrdiff_t)row * shape_units(s->out) + unit;
  double dy = r->stages[i].dy[at];
  if (s->kind != STAGE_AVGPOOL) {
    if (r->stages[i].choices[at] >= 0) dx[r->stages[i].choices[at]] += dy;
    return;
  }
  pool_window w = window_under(r, i, NULL, unit);
  for (int k = 0; k < w.count; k++)
    if (w.cells[k] >= 0) dx[w.cells[k]] += dy / w.count;
}

static void pool_back(reference *r, int i, double *dx) {
  const stage *s = &r->spec.stages[i];
  ptrdiff_t in = shape_units(s->in);
  if (!dx) return;
#pragma omp parallel for if (r->rows * in > 1 << 14)
  for (int row = 0; row < r->rows; row++)
    for (int unit = 0; unit < shape_units(s->out); unit++) pool_unit_back(r, i, row, unit, dx + row * in);
}

/* ---- Every kind ---- */

void reference_operate(reference *r, int i, const double *inputs) {
  switch (r->spec.stages[i].kind) {
  case STAGE_DENSE:
  case STAGE_CONV: weigh(r, i, inputs); break;
  case STAGE_UPCONV: reference_upconv(r, i, inputs); break;
  case STAGE_GRU: reference_gru(r, i, inputs); break;
  case STAGE_BATCHNORM:
  case STAGE_LAYERNORM: reference_normalize(r, i, inputs); break;
  case STAGE_LRN: reference_lrn(r, i, inputs); break;
  case STAGE_AVGPOOL:
  case STAGE_MAXPOOL:
  case STAGE_STOCHPOOL:
  case STAGE_COPY:
  case STAGE_ADD: pool(r, i, inputs); break;
  case STAGE_HISTORY: abort(); /* the reference takes a sentence whole */
  }
}

void reference_operate_back(reference *r, int i, const double *inputs, double *dx) {
  switch (r->spec.stages[i].kind) {
  case STAGE_DENSE:
  case STAGE_CONV: weigh_back(r, i, inputs, dx); break;
  case STAGE_UPCONV: reference_upconv_back(r, i, inputs, dx); break;
  case STAGE_GRU: reference_gru_back(r, i, inputs, dx); break;
  case STAGE_BATCHNORM:
  case STAGE_LAYERNORM: reference_normalize_back(r, i, inputs, dx); break;
  case STAGE_LRN: reference_lrn_back(r, i, inputs, dx); break;
  case STAGE_AVGPOOL:
  case STAGE_MAXPOOL:
  case STAGE_STOCHPOOL:
  case STAGE_COPY:
  case STAGE_ADD: pool_back(r, i, dx); break;
  case STAGE_HISTORY: abort();
  }
}
