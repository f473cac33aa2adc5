#include "src/eval/variance.h"

#include "src/eval/pass.h"

#include <math.h>

enum { CELLS, OUTPUTS, OUTPUT_SQUARES, TARGETS, TARGET_SQUARES, SUM_COUNT };

typedef struct {
  const norm *units;
  double sums[SUM_COUNT]; /* in normalised units */
} measurement;

static dt_status add_batch(void *context, const eval_batch *batch) {
  measurement *all = context;
  const norm *units = all->units;
  const float *targets = batch->targets;
  for (int64_t row = 0; row < batch->rows; row++)
    for (int k = 0; k < units->width; k++) {
      int64_t at = row * units->width + k;
      double output = batch->result.outputs[at], target = (targets[at] - units->mean[k]) * units->scale[k];
      all->sums[OUTPUTS] += output;
      all->sums[OUTPUT_SQUARES] += output * output;
      all->sums[TARGETS] += target;
      all->sums[TARGET_SQUARES] += target * target;
    }
  all->sums[CELLS] += (double)(batch->rows * units->width);
  return DT_OK;
}

dt_status variance_measure(model *m, comm *ranks, backend_device *device, backend_plan *plan,
                           iterator *rows) {
  if (m->audio.target != AUDIO_TARGET_SPECTRUM || !m->target_norm.mean) return DT_OK;
  measurement all = {.units = &m->target_norm};
  eval_pass pass = {.model = m, .device = device, .plan = plan, .rows = rows};
  if (rows) DT_TRY(pass_visit(&pass, add_batch, &all));
  DT_TRY(comm_sum_doubles(ranks, all.sums, SUM_COUNT));
  const double *sums = all.sums;
  double wanted = sums[TARGET_SQUARES] - sums[TARGETS] * sums[TARGETS] / sums[CELLS];
  double given = sums[OUTPUT_SQUARES] - sums[OUTPUTS] * sums[OUTPUTS] / sums[CELLS];
  /* A net that would need more has learnt too little, and the gain would only magnify its errors. */
  const double most = 1.5;
  m->audio.variance_gain = (float)fmin(fmax(sqrt(wanted / given), 1), most);
  return DT_OK;
}
