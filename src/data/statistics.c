#include "src/data/statistics.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "src/data/source.h"

#include <math.h>
#include <stdlib.h>

/* The rows are cut into parts that depend on the data alone, and the parts' sums are added in order. */
enum { MOST_PARTS = 256, MOST_SUMS = 1 << 22, READ_VALUES = 1 << 18 };

typedef struct {
  const rowset *set;
  const file_list *files;
  int64_t width, parts, first_part;
  norm_sums total; /* every part shares its origin, the first row */
  double *sums;    /* [parts][2][width]: each part's sums and squares */
} summing;

static dt_status sum_part(void *context, int64_t index, int worker) {
  (void)worker;
  const summing *job = context;
  int64_t part = job->first_part + index, most = max64(READ_VALUES / job->width, 1);
  int64_t row = job->set->rows * part / job->parts, end = job->set->rows * (part + 1) / job->parts;
  norm_sums sums = job->total;
  sums.sum = job->sums + 2 * part * job->width;
  sums.squares = sums.sum + job->width;
  float *values = NULL;
  dt_status status = DT_NEW(values, (size_t)(min64(most, end - row) * job->width));
  for (; status == DT_OK && row < end; row += most) {
    int64_t rows = min64(most, end - row);
    status = rowset_read(job->set, job->files, row, rows, DT_F32, values);
    if (status == DT_OK) norm_sums_add(&sums, values, rows);
  }
  free(values);
  return status;
}

static dt_status set_origin(summing *job) {
  float *values = NULL;
  DT_TRY(DT_NEW(values, (size_t)job->width));
  dt_status status = rowset_read(job->set, job->files, 0, 1, DT_F32, values);
  if (status == DT_OK) norm_sums_add(&job->total, values, 1);
  free(values);
  return status;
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

dt_status statistics_compute(const rowset *rows, data_side side, double unit, comm *ranks, int threads,
                             norm *out) {
  summing job = {.set = rows, .files = side == SIDE_INPUTS ? rows->data->inputs : rows->data->targets};
  if (rows->rows == 0) return DT_FAIL(DT_BAD_INPUT, "%s has no rows to take statistics of.", job.files->name);
  job.width = job.files->row.width;
  job.parts = max64(min64(min64(MOST_PARTS, rows->rows), MOST_SUMS / 2 / job.width), 1);
  int rank = ranks ? comm_rank(ranks) : 0, size = ranks ? comm_size(ranks) : 1;
  job.first_part = share_start(job.parts, rank, size);
  size_t count = (size_t)(2 * job.parts * job.width);
  dt_status status = DT_OK;
  DT_TRY_GOTO(norm_sums_create((int)job.width, &job.total));
  DT_TRY_GOTO(DT_NEW(job.sums, count));
  DT_TRY_GOTO(set_origin(&job));
  DT_TRY_GOTO(parallel_run(threads, share_start(job.parts, rank + 1, size) - job.first_part, sum_part, &job));
  /* Each sum is one rank's value plus zeros, so this rounds nothing. */
  if (ranks) DT_TRY_GOTO(comm_sum_doubles(ranks, job.sums, count));
  add_parts(&job, unit);
  status = norm_from_sums(&job.total, out);
done:
  norm_sums_free(&job.total);
  free(job.sums);
  return status;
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
