#include "src/eval/variance.h"

#include "base/integer.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH_ROWS = 4096 };
enum { CELLS, OUTPUTS, OUTPUT_SQUARES, TARGETS, TARGET_SQUARES, SUM_COUNT };

typedef struct {
  const model *model;
  backend_device *device;
  backend_plan *plan;
  row_descriptor *rows; /* these three hold a batch */
  float *outputs, *targets;
  double sums[SUM_COUNT]; /* in normalised units */
} measurement;

/* The targets of rows that follow one another mostly do so too, and are copied run by run. */
static dt_status fetch_targets(measurement *all, const slab *data, int64_t first, int64_t count) {
  const backend *ops = all->device->ops;
  size_t width = (size_t)all->model->net.outputs;
  DT_TRY(ops->copy(all->device, all->rows, data->rows + first, (size_t)count * sizeof *all->rows, NULL));
  for (int64_t start = 0, end = 1; start < count; start = end++) {
    while (end < count && all->rows[end].target == all->rows[end - 1].target + 1) end++;
    const float *from = (const float *)data->targets + (size_t)all->rows[start].target * width;
    DT_TRY(ops->copy(all->device, all->targets + (size_t)start * width, from,
                     (size_t)(end - start) * width * sizeof *from, NULL));
  }
  return DT_OK;
}

static dt_status add_batch(measurement *all, const slab *data, int64_t first, int64_t count) {
  const norm *units = &all->model->target_norm;
  evaluation result = {.outputs = all->outputs};
  DT_TRY(plan_evaluate(all->plan, data, first, count, &result));
  DT_TRY(fetch_targets(all, data, first, count));
  for (int64_t row = 0; row < count; row++)
    for (int k = 0; k < units->width; k++) {
      int64_t at = row * units->width + k;
      double output = all->outputs[at], target = (all->targets[at] - units->mean[k]) * units->scale[k];
      all->sums[OUTPUTS] += output;
      all->sums[OUTPUT_SQUARES] += output * output;
      all->sums[TARGETS] += target;
      all->sums[TARGET_SQUARES] += target * target;
    }
  all->sums[CELLS] += (double)(count * units->width);
  return DT_OK;
}

static dt_status add_iterator(measurement *all, iterator *rows) {
  size_t cells = (size_t)BATCH_ROWS * (size_t)all->model->net.outputs;
  DT_TRY(DT_NEW(all->rows, BATCH_ROWS));
  DT_TRY(DT_NEW(all->outputs, cells));
  DT_TRY(DT_NEW(all->targets, cells));
  for (int64_t i = 0; i < rows->slabs; i++) {
    iterator_slab part;
    DT_TRY(iterator_fetch(rows, i, &part));
    for (int64_t first = 0; first < part.rows; first += BATCH_ROWS)
      DT_TRY(add_batch(all, &part.data, first, min64(BATCH_ROWS, part.rows - first)));
  }
  return DT_OK;
}

dt_status variance_measure(model *m, comm *ranks, backend_device *device, backend_plan *plan,
                           iterator *rows) {
  if (m->audio.target != AUDIO_TARGET_SPECTRUM || !m->target_norm.mean) return DT_OK;
  measurement all = {.model = m, .device = device, .plan = plan};
  dt_status status = rows ? add_iterator(&all, rows) : DT_OK;
  free(all.rows);
  free(all.outputs);
  free(all.targets);
  DT_TRY(status);
  DT_TRY(comm_sum_doubles(ranks, all.sums, SUM_COUNT));
  const double *sums = all.sums;
  double wanted = sums[TARGET_SQUARES] - sums[TARGETS] * sums[TARGETS] / sums[CELLS];
  double given = sums[OUTPUT_SQUARES] - sums[OUTPUTS] * sums[OUTPUTS] / sums[CELLS];
  /* A net that would need more has learnt too little, and the gain would only magnify its errors. */
  const double most = 1.5;
  m->audio.variance_gain = (float)fmin(fmax(sqrt(wanted / given), 1), most);
  return DT_OK;
}
