#include "src/data/statistics/statistics.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "src/data/loader/source.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The rows are cut into parts that depend on the data alone, and the parts' sums are added in order. */
enum { MOST_PARTS = 256, MOST_SUMS = 1 << 22, READ_VALUES = 1 << 18 };

/* Files that exceed float32 are summed as twice their columns: rounded to float32, and then exact. So where
 * no column needs precise statistics, they get those of their float32 copy, in one pass. */
typedef struct {
  const rowset *set;
  const file_list *files;
  int64_t width, parts, first_part;
  norm_sums total; /* every part shares its origin, the first row */
  double *sums;    /* [parts][2][width]: each part's sums and squares */
} summing;

/* Spreads [rows][columns] to [rows][2][columns], in place. */
static void add_rounded_copies(double *values, int64_t rows, int64_t columns) {
  for (int64_t row = rows - 1; row >= 0; row--) {
    double *rounded = values + 2 * row * columns, *exact = rounded + columns;
    memcpy(exact, values + row * columns, (size_t)columns * sizeof *exact);
    for (int64_t c = 0; c < columns; c++) rounded[c] = (float)exact[c];
  }
}

/* Adds rows row .. end - 1, in the narrower type that holds them. */
static dt_status add_rows(const summing *job, int64_t row, int64_t end, norm_sums *sums) {
  int64_t most = max64(READ_VALUES / job->width, 1);
  dt_type type = job->files->exceeds_float ? DT_F64 : DT_F32;
  void *values = memory_zeroed((size_t)(min64(most, end - row) * job->width), type_bytes(type));
  dt_status status = values ? DT_OK : DT_FAILED;
  for (; status == DT_OK && row < end; row += most) {
    int64_t rows = min64(most, end - row);
    DT_TRY_GOTO(rowset_read(job->set, job->files, row, rows, type, values));
    if (type == DT_F64) {
      add_rounded_copies(values, rows, job->files->row.width);
      norm_sums_add_doubles(sums, values, rows);
    } else {
      norm_sums_add(sums, values, rows);
    }
  }
done:
  free(values);
  return status;
}

static dt_status sum_part(void *context, int64_t index, int worker) {
  (void)worker;
  const summing *job = context;
  int64_t part = job->first_part + index;
  int64_t row = job->set->rows * part / job->parts, end = job->set->rows * (part + 1) / job->parts;
  norm_sums sums = job->total;
  sums.sum = job->sums + 2 * part * job->width;
  sums.squares = sums.sum + job->width;
  return add_rows(job, row, end, &sums);
}

static void add_parts(summing *job, double unit) {
  norm_sums *total = &job->total;
  total->rows = job->set->rows;
  for (int64_t column = 0; column < job->width; column++) {
    total->origin[column] *= unit;
    for (int64_t part = 0; part < job->parts; part++) {
      total->sum[column] += unit * job->sums[2 * part * job->width + column];
      total->squares[column] += unit * unit * job->sums[(2 * part + 1) * job->width + column];
    }
  }
}

/* Gives each of `columns` columns from `first` the sums of its group's mean and variance. That variance is
 * the mean of the columns' own, plus the variance of their means. */
static dt_status pool_columns(norm_sums *total, int first, int columns, column_groups groups) {
  struct {
    double mean, variance;
  } * pooled;
  DT_TRY(DT_NEW(pooled, (size_t)groups.count));
  double share = (double)groups.count / columns, mean, deviation;
  for (int c = 0; c < columns; c++) {
    norm_sums_column(total, first + c, &mean, &deviation);
    pooled[column_group(groups, c)].mean +=
        share * (mean - total->origin[first + column_group(groups, c) * groups.run]);
  }
  for (int group = 0; group < groups.count; group++)
    pooled[group].mean += total->origin[first + group * groups.run];
  for (int c = 0; c < columns; c++) {
    norm_sums_column(total, first + c, &mean, &deviation);
    double apart = mean - pooled[column_group(groups, c)].mean;
    pooled[column_group(groups, c)].variance += share * (deviation * deviation + apart * apart);
  }
  for (int c = 0; c < columns; c++) {
    total->origin[first + c] = pooled[column_group(groups, c)].mean;
    total->sum[first + c] = 0;
    total->squares[first + c] = pooled[column_group(groups, c)].variance * (double)total->rows;
  }
  free(pooled);
  return DT_OK;
}

/* The statistics are precise only where some column needs that: the rest is normalised on the device. */
static dt_status finish(const summing *job, double unit, norm *out) {
  const norm_sums *total = &job->total;
  int columns = job->files->row.width, last = total->width - columns;
  norm_sums rounded = {columns, total->rows, total->origin, total->sum, total->squares};
  norm_sums exact = {columns, total->rows, total->origin + last, total->sum + last, total->squares + last};
  bool is_precise = false;
  for (int c = 0; c < columns; c++) {
    double mean, deviation;
    norm_sums_column(&exact, c, &mean, &deviation);
    if (!isfinite(mean) || !isfinite(deviation))
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s has values in column %d (from 0) whose squares overflow float64. Scale them below 1e150.",
          job->files->name, c);
    if (exact.squares[c] < DBL_MIN && exact.sum[c] != 0)
      log_warning("%s has values in column %d (from 0) whose squares underflow float64, so it is not "
                  "normalised. Scale them above 1e-150.",
                  job->files->name, c);
    double error = job->files->exceeds_float ? fabs(mean) * FLT_EPSILON : 0;
    is_precise |= norm_exceeds_float(mean / unit, deviation / unit, error / unit);
  }
  return is_precise ? norm_from_sums_precisely(&exact, out) : norm_from_sums(&rounded, out);
}

dt_status statistics_compute(const rowset *rows, data_side side, column_groups groups, double unit,
                             comm *ranks, int threads, norm *out) {
  summing job = {.set = rows, .files = side == SIDE_INPUTS ? rows->data->inputs : rows->data->targets};
  if (rows->rows == 0) return DT_FAIL(DT_BAD_INPUT, "%s has no rows to take statistics of.", job.files->name);
  job.width = job.files->row.width;
  job.parts = max64(min64(min64(MOST_PARTS, rows->rows), MOST_SUMS / 2 / job.width), 1);
  if (job.files->exceeds_float) job.width *= 2;
  int rank = ranks ? comm_rank(ranks) : 0, size = ranks ? comm_size(ranks) : 1;
  job.first_part = share_start(job.parts, rank, size);
  size_t count = (size_t)(2 * job.parts * job.width);
  dt_status status = DT_OK;
  DT_TRY_GOTO(norm_sums_create((int)job.width, &job.total));
  DT_TRY_GOTO(DT_NEW(job.sums, count));
  DT_TRY_GOTO(add_rows(&job, 0, 1, &job.total));
  DT_TRY_GOTO(parallel_run(threads, share_start(job.parts, rank + 1, size) - job.first_part, sum_part, &job));
  /* Each sum is one rank's value plus zeros, so this rounds nothing. */
  if (ranks) DT_TRY_GOTO(comm_sum_doubles(ranks, job.sums, count));
  add_parts(&job, unit);
  for (int first = 0; groups.count > 0 && first < job.width; first += job.files->row.width)
    DT_TRY_GOTO(pool_columns(&job.total, first, job.files->row.width, groups));
  status = finish(&job, unit, out);
done:
  norm_sums_free(&job.total);
  free(job.sums);
  return status;
}

dt_status statistics_count_classes(const rowset *rows, comm *ranks, int classes, double *counts) {
  enum { READ_LABELS = 4096 };
  double labels[READ_LABELS];
  int rank = ranks ? comm_rank(ranks) : 0, size = ranks ? comm_size(ranks) : 1;
  int64_t end = share_start(rows->rows, rank + 1, size);
  for (int64_t row = share_start(rows->rows, rank, size); row < end; row += READ_LABELS) {
    int64_t count = min64(READ_LABELS, end - row);
    DT_TRY(rowset_read(rows, rows->data->targets, row, count, DT_F64, labels));
    for (int64_t i = 0; i < count; i++)
      if (labels[i] >= 0 && labels[i] < classes) counts[(int)labels[i]]++;
  }
  return ranks ? comm_sum_doubles(ranks, counts, (size_t)classes) : DT_OK;
}

/* Counts the targets that lie more than a half beyond 0 to 1, in rows spread over the set. */
dt_status statistics_warn_beyond_sigmoid(const rowset *rows, const char *advice) {
  enum { SAMPLED_ROWS = 256, TOLERATED_ONE_IN = 100 };
  const file_list *targets = rows->data->targets;
  int64_t sampled = min64(SAMPLED_ROWS, rows->rows), outside = 0;
  float *values = NULL, low = INFINITY, high = -INFINITY;
  dt_status status = DT_NEW(values, (size_t)targets->row.width);
  for (int64_t i = 0; status == DT_OK && i < sampled; i++) {
    status = rowset_read(rows, targets, rows->rows * i / sampled, 1, DT_F32, values);
    for (int column = 0; column < targets->row.width; column++) {
      outside += fabsf(values[column] - 0.5f) > 1;
      low = fminf(low, values[column]);
      high = fmaxf(high, values[column]);
    }
  }
  free(values);
  if (status == DT_OK && outside * TOLERATED_ONE_IN > sampled * targets->row.width)
    log_warning("%s has targets from %.3g to %.3g, which a sigmoid output cannot reach. %s", targets->name,
                (double)low, (double)high, advice);
  return status;
}
