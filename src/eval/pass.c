#include "src/eval/pass.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>

/* A power of two, as a plan's own batches are. */
int64_t pass_batch_rows(const eval_pass *pass) {
  int64_t rows = 4096;
  while (rows > 1 && rows * pass->model->net.outputs > 4 << 20) rows /= 2;
  return rows;
}

static size_t target_bytes(const model *m) {
  return m->classes ? sizeof(int32_t) : (size_t)m->net.outputs * sizeof(float);
}

/* The targets of rows that follow one another mostly do so too, and are copied run by run. */
static dt_status fetch_targets(const eval_pass *pass, const slab *data, int64_t first, row_descriptor *rows,
                               eval_batch *batch) {
  backend_device *device = pass->device;
  size_t bytes = target_bytes(pass->model);
  DT_TRY(device->ops->copy(device, rows, data->rows + first, (size_t)batch->rows * sizeof *rows, NULL));
  for (int64_t start = 0, end = 1; start < batch->rows; start = end++) {
    while (end < batch->rows && rows[end].target == rows[end - 1].target + 1) end++;
    DT_TRY(device->ops->copy(device, (char *)batch->targets + (size_t)start * bytes,
                             (const char *)data->targets + (size_t)rows[start].target * bytes,
                             (size_t)(end - start) * bytes, NULL));
  }
  return DT_OK;
}

dt_status pass_visit(const eval_pass *pass, batch_visitor *visit, void *context) {
  int64_t most = pass_batch_rows(pass);
  row_descriptor *rows = NULL;
  float *outputs = NULL;
  int32_t *guesses = NULL;
  char *targets = NULL;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(rows, (size_t)most));
  DT_TRY_GOTO(DT_NEW(outputs, (size_t)(most * pass->model->net.outputs)));
  DT_TRY_GOTO(DT_NEW(targets, (size_t)most * target_bytes(pass->model)));
  if (pass->model->classes) DT_TRY_GOTO(DT_NEW(guesses, (size_t)most));
  for (int64_t index = 0; index < pass->rows->slabs; index++) {
    iterator_slab part;
    DT_TRY_GOTO(iterator_fetch(pass->rows, index, &part));
    for (int64_t first = 0; first < part.rows; first += most) {
      eval_batch batch = {.first_row = part.first_row + first,
                          .rows = min64(most, part.rows - first),
                          .result = {.outputs = outputs, .guesses = guesses},
                          .targets = targets};
      DT_TRY_GOTO(plan_evaluate(pass->plan, &part.data, first, batch.rows, &batch.result));
      DT_TRY_GOTO(fetch_targets(pass, &part.data, first, rows, &batch));
      DT_TRY_GOTO(visit(context, &batch));
    }
  }
done:
  free(rows);
  free(outputs);
  free(guesses);
  free(targets);
  return status;
}
