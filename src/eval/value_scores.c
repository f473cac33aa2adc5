/* R squared, MAE and RMSE of each output, in the targets' own units. */
#include "base/integer.h"
#include "base/memory.h"
#include "src/eval/scores.h"

#include <stdlib.h>

enum { PARITY_MOST_OUTPUTS = 12, PARITY_MOST_ROWS = 400 };

/* Of one output. `spread` is the targets' sum of squares about `mean`, and exactly 0 for a constant. */
typedef struct {
  double rows, mean, spread;
  double misses, squared_misses;
} output_sums;

/* Chan, Golub and LeVeque's update. */
static void merge_sums(output_sums *to, output_sums more) {
  if (more.rows == 0) return;
  double shift = more.mean - to->mean, weight = more.rows / (to->rows + more.rows);
  to->mean += shift * weight;
  to->spread += more.spread + shift * shift * to->rows * weight;
  to->rows += more.rows;
  to->misses += more.misses;
  to->squared_misses += more.squared_misses;
}

typedef struct {
  const eval_pass *pass;
  int width;
  double loss;
  output_sums *sums;             /* [width] */
  double *targets, *predictions; /* a batch */

  /* The parity plots, of evenly spaced outputs and rows. Other ranks' rows stay zero. */
  int64_t plots, points;
  double (*parity)[PARITY_MOST_ROWS][2]; /* [plots]: target and prediction */
} value_scores;

static int64_t plotted_output(const value_scores *self, int64_t plot) {
  return plot * self->width / self->plots;
}

static dt_status restore_units(value_scores *self, const eval_batch *batch) {
  const model *m = self->pass->model;
  const float *targets = batch->targets;
  if (m->target_norm.precise_mean) {
    model_restore_precisely(m, batch->result.outputs, batch->rows, self->predictions);
    model_restore_precisely(m, targets, batch->rows, self->targets);
  } else {
    model_restore_units(m, batch->result.outputs, batch->rows);
    for (int64_t i = 0; i < batch->rows * self->width; i++) {
      self->predictions[i] = batch->result.outputs[i];
      self->targets[i] = targets[i];
    }
  }
  const rowset *files = self->pass->files;
  if (!files) return DT_OK;
  return rowset_read(files, files->data->targets, batch->first_row, batch->rows, DT_F64, self->targets);
}

static void sample_parity(value_scores *self, const eval_batch *batch) {
  for (int64_t point = 0; point < self->points; point++) {
    int64_t row = point * self->pass->rows->targets.total / self->points - batch->first_row;
    if (row < 0 || row >= batch->rows) continue;
    for (int64_t plot = 0; plot < self->plots; plot++) {
      int64_t at = row * self->width + plotted_output(self, plot);
      self->parity[plot][point][0] = self->targets[at];
      self->parity[plot][point][1] = self->predictions[at];
    }
  }
}

static dt_status add_batch(void *context, const eval_batch *batch) {
  value_scores *self = context;
  const double *origins = self->pass->model->target_norm.precise_mean; /* where a mean would cost digits */
  self->loss += batch->result.loss;
  DT_TRY(restore_units(self, batch));
  for (int64_t row = 0, at = 0; row < batch->rows; row++)
    for (int k = 0; k < self->width; k++, at++) {
      double miss = self->predictions[at] - self->targets[at];
      double target = self->targets[at] - (origins ? origins[k] : 0);
      merge_sums(&self->sums[k], (output_sums){1, target, 0, fabs(miss), miss * miss});
    }
  sample_parity(self, batch);
  return DT_OK;
}

static dt_status merge_ranks(value_scores *self) {
  comm *ranks = self->pass->ranks;
  DT_TRY(comm_sum_doubles(ranks, &self->loss, 1));
  DT_TRY(comm_sum_doubles(ranks, (double *)self->parity, (size_t)self->plots * PARITY_MOST_ROWS * 2));
  output_sums *all;
  DT_TRY(DT_NEW(all, (size_t)comm_size(ranks) * (size_t)self->width));
  dt_status status = comm_gather(ranks, self->sums, (size_t)self->width * sizeof *all, all);
  for (int k = 0; k < self->width; k++) {
    self->sums[k] = (output_sums){0};
    for (int64_t rank = 0; rank < comm_size(ranks); rank++)
      merge_sums(&self->sums[k], all[rank * self->width + k]);
  }
  free(all);
  return status;
}

/* Constant targets score 1 if they are met and else 0, and a single row has no score. */
static double r_squared(output_sums sums) {
  if (sums.rows < 2) return NAN;
  return sums.spread > 0 ? 1 - sums.squared_misses / sums.spread : sums.squared_misses == 0;
}

static void add_results(const value_scores *self, json_t *results) {
  const name_list *names = &self->pass->model->names.targets;
  int64_t rows = self->pass->rows->targets.total;
  json_object_set_new(results, "loss", score_to_json(self->loss / (double)rows));
  json_object_set_new(results, "rows", json_integer(rows));
  for (int k = 0; k < self->width; k++) {
    output_sums sums = self->sums[k];
    if (k < names->count) score_append(results, "targets", json_string(names->items[k]));
    score_append(results, "r2", score_to_json(r_squared(sums)));
    score_append(results, "mae", score_to_json(sums.misses / sums.rows));
    score_append(results, "rmse", score_to_json(sqrt(sums.squared_misses / sums.rows)));
  }
}

static void add_parity(const value_scores *self, json_t *plots) {
  for (int64_t plot = 0; plot < self->plots; plot++) {
    json_t *drawn = json_pack("{s:I}", "output", (json_int_t)plotted_output(self, plot));
    for (int64_t point = 0; point < self->points; point++) {
      score_append(drawn, "targets", score_to_json(self->parity[plot][point][0]));
      score_append(drawn, "predictions", score_to_json(self->parity[plot][point][1]));
    }
    score_append(plots, "parity", drawn);
  }
}

dt_status score_values(const eval_pass *pass, json_t *results, json_t *plots) {
  int width = pass->model->net.outputs;
  value_scores self = {.pass = pass,
                       .width = width,
                       .plots = plots ? min64(width, PARITY_MOST_OUTPUTS) : 0,
                       .points = min64(pass->rows->targets.total, PARITY_MOST_ROWS)};
  size_t cells = (size_t)(pass_batch_rows(pass) * width);
  dt_status status;
  DT_TRY_GOTO(DT_NEW(self.sums, (size_t)width));
  DT_TRY_GOTO(DT_NEW(self.targets, cells));
  DT_TRY_GOTO(DT_NEW(self.predictions, cells));
  DT_TRY_GOTO(DT_NEW(self.parity, (size_t)self.plots));
  DT_TRY_GOTO(pass_visit(pass, add_batch, &self));
  if (pass->ranks) DT_TRY_GOTO(merge_ranks(&self));
  add_results(&self, results);
  add_parity(&self, plots);
done:
  free(self.sums);
  free(self.targets);
  free(self.predictions);
  free(self.parity);
  return status;
}
