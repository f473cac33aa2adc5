/* Predicting: the caller's rows go a batch at a time through a plan that borrows the model's weights. */
#include "base/integer.h"
#include "base/memory.h"
#include "src/library/library.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

/* Rows enough to make reading the weights worth while, unless they would take more than so many floats. */
enum { BATCH_ROWS = 192, BATCH_FLOATS = 8 << 20 };

struct dtrain_context {
  const model *model;
  backend_plan *plan;
  int64_t batch_rows;
  float *frames;        /* the slab's: the sentence's first frames, and those under a batch's windows */
  row_descriptor *rows; /* [batch_rows] */
  double *frame;        /* one, on its way there */
  float *outputs;       /* [batch_rows][outputs] */
};

static dt_status allocate(const void *opened, void *result) {
  const dtrain_model *lender = opened;
  dtrain_context *self = result;
  const model *m = self->model = &lender->model;
  self->batch_rows = max64(1, min64(BATCH_ROWS, BATCH_FLOATS / net_row_units(&m->net)));
  if (m->rule.frames) self->batch_rows = m->rule.frames;
  size_t rows = (size_t)self->batch_rows, width = (size_t)m->frame.width;
  size_t head = m->rule.noise_estimate ? NOISE_ESTIMATE_FRAMES : 0;
  DT_TRY(DT_NEW(self->frames, (head + rows + (size_t)m->rule.context - 1) * width));
  DT_TRY(DT_NEW(self->rows, rows));
  DT_TRY(DT_NEW(self->frame, width));
  DT_TRY(DT_NEW(self->outputs, rows * (size_t)m->net.outputs));
  return host_plan_create(m, (int)rows, lender->weights, &self->plan);
}

dtrain_status dtrain_context_create(const dtrain_model *opened, dtrain_context **created) {
  if (created) *created = NULL;
  if (!opened || !created) return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_context_create was given NULL.");
  dtrain_context *self;
  if (DT_NEW(self, 1) != DT_OK) return DTRAIN_FAILED;
  dtrain_status status = host_call(allocate, opened, self);
  if (status == DTRAIN_OK)
    *created = self;
  else
    dtrain_context_destroy(self);
  return status;
}

void dtrain_context_destroy(dtrain_context *self) {
  if (!self) return;
  plan_destroy(self->plan);
  free(self->frames);
  free(self->rows);
  free(self->frame);
  free(self->outputs);
  free(self);
}

/* The caller's arrays. */
typedef struct {
  const void *x;
  void *y;
  int64_t rows;
  bool of_doubles;
} call;

/* Returns whether all are finite. */
static bool copy_floats(const float *restrict from, size_t count, float *restrict to) {
  int faults = 0;
  for (size_t i = 0; i < count; i++) {
    to[i] = from[i];
    faults |= !(fabsf(from[i]) <= FLT_MAX);
  }
  return !faults;
}

/* Makes a row into the floats that the plan takes. */
static dt_status take_frame(dtrain_context *self, const call *c, int64_t row, float *to) {
  const model *m = self->model;
  size_t width = (size_t)m->frame.width, at = (size_t)row * width, good = 0;
  bool is_precise = m->input_norm.precise_mean;
  if (!c->of_doubles && !is_precise && copy_floats((const float *)c->x + at, width, to)) return DT_OK;

  double *frame = self->frame;
  for (size_t i = 0; i < width; i++) {
    frame[i] = c->of_doubles ? ((const double *)c->x)[at + i] : ((const float *)c->x)[at + i];
    if (m->names.fills_missing && isnan(frame[i])) frame[i] = m->names.means[i];
  }
  if (is_precise)
    good = norm_apply_precisely(&m->input_norm, m->input_scale, frame, 1, to);
  else
    for (; good < width && fabs(frame[good]) <= FLT_MAX; good++) to[good] = (float)frame[good];
  if (good == width) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "input %zu of row %lld, both counted from 0, is %s.", good, (long long)row,
                 isfinite(frame[good]) ? "too far from the model's training data" : "not finite");
}

/* Fills the slab for `count` rows from `first` on. Its frames are the sentence's without those that no row of
 * the batch reads, so a window meets the slab's end only where it meets the sentence's. */
static dt_status fill_slab(dtrain_context *self, const call *c, int64_t first, int64_t count) {
  const row_rule *rule = &self->model->rule;
  int64_t head = rule->noise_estimate ? min64(NOISE_ESTIMATE_FRAMES, c->rows) : 0;
  int64_t start = first - rule->offset, skipped = max64(start - head, 0);
  int64_t frames = max64(min64(start + count + rule->context - 1, c->rows) - skipped, head);
  for (int64_t i = 0; i < frames; i++)
    DT_TRY(take_frame(self, c, i < head ? i : i + skipped, self->frames + i * self->model->frame.width));
  for (int64_t i = 0; i < count; i++)
    self->rows[i] = (row_descriptor){.first = (int32_t)(start + i - skipped), .high = (int32_t)frames - 1};
  if (rule->frames && first > 0) self->rows[0].low = -1; /* the sentence began in an earlier piece */
  return DT_OK;
}

static dt_status predict_batch(dtrain_context *self, const call *c, int64_t first, int64_t count) {
  const model *m = self->model;
  DT_TRY(fill_slab(self, c, first, count));
  slab data = {.frames = self->frames, .rows = self->rows, .frame_type = DT_F32, .target_type = DT_F32};
  float *outputs = self->outputs;
  DT_TRY(host_evaluate(self->plan, &data, m->rule.frames ? 1 : count, outputs));

  double *doubles = c->of_doubles ? (double *)c->y + first * m->net.outputs : NULL;
  if (doubles && m->target_norm.precise_mean) {
    model_restore_precisely(m, outputs, count, doubles);
    return DT_OK;
  }
  model_restore_units(m, outputs, count);
  if (!doubles)
    memcpy((float *)c->y + first * m->net.outputs, outputs,
           (size_t)(count * m->net.outputs) * sizeof *outputs);
  for (int64_t i = 0; doubles && i < count * m->net.outputs; i++) doubles[i] = outputs[i];
  return DT_OK;
}

static dtrain_status predict(dtrain_context *self, call c) {
  if (!self || (c.rows != 0 && (!c.x || !c.y)))
    return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_predict was given NULL.");
  if (c.rows < 0) return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_predict was given %lld rows.", (long long)c.rows);
  float_mode mode;
  host_float_enter(&mode);
  dt_status status = DT_OK;
  for (int64_t first = 0; status == DT_OK && first < c.rows; first += self->batch_rows)
    status = predict_batch(self, &c, first, min64(self->batch_rows, c.rows - first));
  host_float_leave(&mode);
  return (dtrain_status)status;
}

dtrain_status dtrain_predict(dtrain_context *self, const float *x, size_t rows, float *y) {
  return predict(self, (call){x, y, (int64_t)rows, false});
}

dtrain_status dtrain_predict_double(dtrain_context *self, const double *x, size_t rows, double *y) {
  return predict(self, (call){x, y, (int64_t)rows, true});
}

dtrain_status dtrain_check_arrays(const dtrain_context *self, size_t rows, size_t x_values, size_t y_values) {
  if (!self) return DT_FAIL(DTRAIN_BAD_INPUT, "there is no context. Call dtrain_context_create.");
  size_t inputs = (size_t)self->model->frame.width, outputs = (size_t)self->model->net.outputs;
  if (x_values == rows * inputs && y_values == rows * outputs) return DTRAIN_OK;
  return DT_FAIL(
      DTRAIN_BAD_INPUT,
      "x has %zu values and y %zu, which are not %zu rows of the model's %zu inputs and %zu outputs.",
      x_values, y_values, rows, inputs, outputs);
}
