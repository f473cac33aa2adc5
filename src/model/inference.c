#include "src/model/inference.h"

#include "base/memory.h"

#include <stdlib.h>

/* Enough rows for efficient products, and few enough that a wide net's activations stay near 128 MB. */
static int choose_block_rows(const net *n) {
  int64_t units = net_row_units(n);
  int rows = 1024;
  while (rows > 1 && rows * units > 32 << 20) rows /= 2;
  return rows;
}

dt_status inference_open(const model *m, backend_device *device, precision arithmetic, inference *self) {
  *self = (inference){.model = m, .device = device, .block_rows = choose_block_rows(&m->net)};
  plan_spec spec = {.precision = arithmetic, .eval_rows = self->block_rows, .wire = DT_F32};
  return model_plan_create(m, device, spec, &self->plan);
}

void inference_close(inference *self) {
  plan_destroy(self->plan);
  if (self->staging) self->device->ops->release(self->device, self->staging);
  *self = (inference){0};
}

/* Replaces the slab's host arrays with copies on the device. */
static dt_status upload(inference *self, slab *data, size_t frame_bytes, size_t row_bytes) {
  const backend *ops = self->device->ops;
  size_t rows_at = (frame_bytes + 255) / 256 * 256;
  if (rows_at + row_bytes > self->staging_bytes) {
    if (self->staging) ops->release(self->device, self->staging);
    self->staging = NULL;
    self->staging_bytes = 0;
    DT_TRY(ops->alloc(self->device, rows_at + row_bytes, "the inputs", &self->staging));
    self->staging_bytes = rows_at + row_bytes;
  }
  void *rows = (char *)self->staging + rows_at;
  DT_TRY(ops->copy(self->device, self->staging, data->frames, frame_bytes, NULL));
  DT_TRY(ops->copy(self->device, rows, data->rows, row_bytes, NULL));
  data->frames = self->staging;
  data->rows = rows;
  return DT_OK;
}

static dt_status run_frames(inference *self, const float *frames, int64_t frame_count,
                            const row_descriptor *rows, int64_t row_count, float *outputs) {
  slab data = {.frames = frames, .rows = rows, .frame_type = DT_F32, .target_type = DT_F32};
  if (!self->device->is_host)
    DT_TRY(upload(self, &data, (size_t)frame_count * (size_t)self->model->frame.width * sizeof *frames,
                  (size_t)row_count * sizeof *rows));
  DT_TRY(plan_evaluate(self->plan, &data, 0, row_count, &(evaluation){.outputs = outputs}));
  model_restore_units(self->model, outputs, row_count);
  return DT_OK;
}

/* The part of the normalisation that the plan leaves to the host. */
static dt_status normalise_frames(const model *m, const float *frames, int64_t frame_count,
                                  float **normalised) {
  size_t count = (size_t)frame_count * (size_t)m->frame.width;
  double *values;
  DT_TRY(DT_NEW(*normalised, count));
  DT_TRY(DT_NEW(values, count));
  for (size_t i = 0; i < count; i++) values[i] = frames[i];
  size_t good = norm_apply_precisely(&m->input_norm, m->input_scale, values, frame_count, *normalised);
  free(values);
  if (good == count) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "the input %g is too far from the model's training data. Check the model.",
                 frames[good]);
}

dt_status inference_run(inference *self, const float *frames, int64_t frame_count, const row_descriptor *rows,
                        int64_t row_count, float *outputs) {
  if (row_count == 0) return DT_OK;
  if (!self->model->input_norm.precise_mean)
    return run_frames(self, frames, frame_count, rows, row_count, outputs);
  float *normalised = NULL;
  dt_status status = normalise_frames(self->model, frames, frame_count, &normalised);
  if (status == DT_OK) status = run_frames(self, normalised, frame_count, rows, row_count, outputs);
  free(normalised);
  return status;
}

/* ---- Scoring ---- */

/* Counts a slab's guesses against its labels, which are fetched back from the device. */
static dt_status count_guesses(backend_device *device, const walk_slab *part, const int32_t *guesses,
                               int classes, int64_t *confusion) {
  row_descriptor *rows;
  DT_TRY(DT_NEW(rows, (size_t)part->rows));
  int32_t *labels = NULL;
  dt_status status;
  DT_TRY_GOTO(device->ops->copy(device, rows, part->data.rows, (size_t)part->rows * sizeof *rows, NULL));
  size_t count = 0;
  for (int64_t i = 0; i < part->rows; i++)
    if ((size_t)rows[i].target >= count) count = (size_t)rows[i].target + 1;
  DT_TRY_GOTO(DT_NEW(labels, count));
  DT_TRY_GOTO(device->ops->copy(device, labels, part->data.targets, count * sizeof *labels, NULL));
  for (int64_t i = 0; i < part->rows; i++) confusion[labels[rows[i].target] * classes + guesses[i]]++;
done:
  free(labels);
  free(rows);
  return status;
}

dt_status inference_score(const model *m, backend_device *device, backend_plan *plan, walk *rows,
                          walk_score *score) {
  *score = (walk_score){0};
  int classes = model_class_count(m);
  int32_t *guesses = NULL;
  if (m->classes && classes <= CONFUSION_MAX_CLASSES) {
    DT_TRY(DT_NEW(score->confusion, (size_t)classes * (size_t)classes));
    DT_TRY(DT_NEW(guesses, (size_t)rows->slab_rows));
  }
  dt_status status = DT_OK;
  for (int64_t index = 0; index < rows->slabs; index++) {
    walk_slab part;
    evaluation result = {.guesses = guesses};
    DT_TRY_GOTO(walk_fetch(rows, index, &part));
    DT_TRY_GOTO(plan_evaluate(plan, &part.data, 0, part.rows, &result));
    if (guesses) DT_TRY_GOTO(count_guesses(device, &part, guesses, classes, score->confusion));
    score->rows += part.rows;
    score->wrong += result.wrong;
    score->loss += result.loss;
  }
done:
  free(guesses);
  return status;
}
