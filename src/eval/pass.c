#include "src/eval/pass.h"

#include "base/integer.h"
#include "base/memory.h"
#include "kernels/sequence.h"

#include <stdlib.h>
#include <string.h>

/* A power of two, as a plan's own batches are. */
static int64_t rows_at_once(const eval_pass *pass) {
  int64_t rows = pass->carries ? 1 : 4096;
  while (rows > 1 && rows * model_row_frames(pass->model) * pass->model->net.outputs > 4 << 20) rows /= 2;
  return rows;
}

int64_t pass_batch_rows(const eval_pass *pass) { return rows_at_once(pass) * model_row_frames(pass->model); }

static size_t target_bytes(const model *m) {
  return m->classes ? sizeof(int32_t) : (size_t)m->net.outputs * sizeof(float);
}

static int live_frames(const model *m, row_descriptor row) {
  return m->rule.frames ? sequence_live_frames(row, m->rule.frames) : 1;
}

/* Closes the gaps that short sequences leave in the results, and counts what remains. */
static int64_t keep_live_frames(const model *m, const row_descriptor *rows, int64_t count,
                                const evaluation *result) {
  int64_t kept = 0, width = m->net.outputs;
  for (int64_t row = 0; row < count; row++) {
    int64_t from = row * model_row_frames(m), live = live_frames(m, rows[row]);
    if (from > kept)
      memmove(result->outputs + kept * width, result->outputs + from * width,
              (size_t)(live * width) * sizeof(float));
    if (from > kept && result->guesses)
      memmove(result->guesses + kept, result->guesses + from, (size_t)live * sizeof(int32_t));
    kept += live;
  }
  return kept;
}

/* The targets of rows that follow one another mostly do so too, and are copied run by run. */
static dt_status fetch_targets(const eval_pass *pass, const slab *data, const row_descriptor *rows,
                               int64_t count, char *to) {
  size_t bytes = target_bytes(pass->model);
  for (int64_t row = 0; row < count;) {
    int64_t first = rows[row].target, end = first;
    while (row < count && rows[row].target == end) end += live_frames(pass->model, rows[row++]);
    DT_TRY(pass->device->ops->copy(pass->device, to, (const char *)data->targets + (size_t)first * bytes,
                                   (size_t)(end - first) * bytes, NULL));
    to += (size_t)(end - first) * bytes;
  }
  return DT_OK;
}

dt_status pass_visit(const eval_pass *pass, batch_visitor *visit, void *context) {
  const model *m = pass->model;
  int64_t most = rows_at_once(pass), visited = pass->rows->targets.first;
  size_t frames = (size_t)pass_batch_rows(pass);
  row_descriptor *rows = NULL;
  float *outputs = NULL;
  int32_t *guesses = NULL;
  char *targets = NULL;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(rows, (size_t)most));
  DT_TRY_GOTO(DT_NEW(outputs, frames * (size_t)m->net.outputs));
  DT_TRY_GOTO(DT_NEW(targets, frames * target_bytes(m)));
  if (m->classes || pass->guesses) DT_TRY_GOTO(DT_NEW(guesses, frames));
  for (int64_t index = 0; index < pass->rows->slabs; index++) {
    iterator_slab part;
    DT_TRY_GOTO(iterator_fetch(pass->rows, index, &part));
    for (int64_t first = 0; first < part.rows; first += most) {
      int64_t count = min64(most, part.rows - first);
      eval_batch batch = {.first_row = visited,
                          .result = {.outputs = outputs, .guesses = guesses},
                          .targets = part.data.targets ? targets : NULL};
      DT_TRY_GOTO(plan_evaluate(pass->plan, &part.data, first, count, &batch.result));
      DT_TRY_GOTO(pass->device->ops->copy(pass->device, rows, part.data.rows + first,
                                          (size_t)count * sizeof *rows, NULL));
      if (batch.targets) DT_TRY_GOTO(fetch_targets(pass, &part.data, rows, count, targets));
      batch.rows = keep_live_frames(m, rows, count, &batch.result);
      visited += batch.rows;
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
