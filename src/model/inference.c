#include "src/model/inference.h"

#include "base/memory.h"

#include <stdlib.h>

/* Enough rows for efficient GEMMs, and few enough that a wide net's activations stay near 128 MB. */
static int choose_batch_rows(const net *n) {
  int64_t units = net_row_units(n);
  int rows = 1024;
  while (rows > 1 && rows * units > 32 << 20) rows /= 2;
  return rows;
}

static dt_status plan_folded(const model *m, backend_device *device, plan_spec spec, backend_plan **plan) {
  model *folded;
  DT_TRY(DT_NEW(folded, 1));
  *folded = *m;
  folded->parameters = NULL;
  dt_status status = net_fold(&m->net, m->parameters, &folded->net, &folded->parameters);
  if (status == DT_OK) status = model_plan_create(folded, device, spec, plan);
  free(folded->parameters);
  free(folded);
  return status;
}

dt_status inference_open(const model *m, backend_device *device, inference_options options, inference *self) {
  *self = (inference){.model = m, .device = device, .batch_rows = choose_batch_rows(&m->net)};
  if (options.carried_rows) self->batch_rows = options.carried_rows;
  plan_spec spec = {.carries = options.carried_rows > 0,
                    .precision = options.precision,
                    .general_path = options.general_path,
                    .eval_rows = self->batch_rows,
                    .wire = DT_F32};
  return net_can_fold(&m->net) ? plan_folded(m, device, spec, &self->plan)
                               : model_plan_create(m, device, spec, &self->plan);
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

dt_status inference_run(inference *self, const float *frames, int64_t frame_count, const row_descriptor *rows,
                        int64_t row_count, float *outputs) {
  slab data = {.frames = frames, .rows = rows, .frame_type = DT_F32, .target_type = DT_F32};
  if (!self->device->is_host)
    DT_TRY(upload(self, &data, (size_t)frame_count * (size_t)self->model->frame.width * sizeof *frames,
                  (size_t)row_count * sizeof *rows));
  DT_TRY(plan_evaluate(self->plan, &data, 0, row_count, &(evaluation){.outputs = outputs}));
  model_restore_units(self->model, outputs, row_count * model_row_frames(self->model));
  return DT_OK;
}
