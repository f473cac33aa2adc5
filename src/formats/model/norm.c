#include "src/formats/model/norm.h"

#include "base/memory.h"
#include "src/formats/encoding/numbers.h"
#include "src/formats/registry.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NORM_MAX_BYTES = 256 << 20 };

dt_status norm_create(int width, norm *out) {
  *out = (norm){0};
  if (DT_NEW(out->mean, (size_t)width) != DT_OK || DT_NEW(out->scale, (size_t)width) != DT_OK) {
    norm_free(out);
    return DT_FAILED;
  }
  out->width = width;
  for (int c = 0; c < width; c++) out->scale[c] = 1;
  return DT_OK;
}

dt_status norm_make_precise(norm *statistics) {
  DT_TRY(DT_NEW(statistics->precise_mean, (size_t)statistics->width));
  return DT_NEW(statistics->precise_scale, (size_t)statistics->width);
}

dt_status norm_copy(const norm *from, int width, norm *out) {
  *out = (norm){0};
  if (from->width == 0) return DT_OK;
  DT_TRY(norm_create(width, out));
  if (from->precise_mean) DT_TRY(norm_make_precise(out));
  for (int c = 0; c < width; c++) {
    out->mean[c] = from->mean[c % from->width];
    out->scale[c] = from->scale[c % from->width];
    if (!from->precise_mean) continue;
    out->precise_mean[c] = from->precise_mean[c % from->width];
    out->precise_scale[c] = from->precise_scale[c % from->width];
  }
  return DT_OK;
}

void norm_free(norm *statistics) {
  free(statistics->mean);
  free(statistics->scale);
  free(statistics->precise_mean);
  free(statistics->precise_scale);
  *statistics = (norm){0};
}

size_t norm_apply_precisely(const norm *statistics, double unit, const double *values, int64_t rows,
                            float *to) {
  size_t done = 0;
  for (int64_t row = 0; row < rows; row++)
    for (int c = 0; c < statistics->width; c++, done++) {
      double value = (values[done] * unit - statistics->precise_mean[c]) * statistics->precise_scale[c];
      if (!(fabs(value) <= FLT_MAX)) return done;
      to[done] = (float)value;
    }
  return done;
}

bool norm_exceeds_float(double mean, double deviation, double error) {
  const double least = 1e-30, most = 1e30;
  if (fabs(mean) > most || deviation > most) return true;
  return deviation > 0 && (deviation < least || error > deviation / 1000);
}

/* ---- The file ---- */

typedef struct {
  float *values;
  size_t count;
  int headings;
  float promised[2]; /* what each `vec` line says */
  size_t before[2];  /* the values that came before it */
} norm_text;

static dt_status scan(number_scanner *scanner, norm_text *text) {
  DT_TRY(DT_NEW(text->values, numbers_most(scanner)));
  for (int64_t last_line = 0; numbers_remain(scanner); last_line = scanner->line) {
    /* Two columns could be read across or down. */
    if (scanner->line == last_line)
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s, line %lld has several values. Write one a line: the means, then the reciprocal deviations.",
          scanner->path, (long long)scanner->line);
    float *value = &text->values[text->count];
    if (text->headings < 2 && strncmp(scanner->at, "vec", 3) == 0) {
      scanner->at += 3;
      text->before[text->headings] = text->count;
      value = &text->promised[text->headings++];
    } else {
      text->count++;
    }
    DT_TRY(numbers_next(scanner, value));
  }
  return DT_OK;
}

static dt_status check_counts(const char *path, const norm_text *text, int width) {
  size_t half = text->count / 2;
  if (text->headings &&
      (text->headings != 2 || text->before[0] != 0 || text->before[1] != half || text->count % 2 ||
       text->promised[0] != (float)half || text->promised[1] != (float)half))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is cut off or damaged: it says `vec %.0f`, but has not that many means and that many "
                   "reciprocal deviations, each after a `vec` line. Make it again.",
                   path, text->promised[0]);
  if (half == 0 || text->count % 2)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is cut off or damaged: its %zu values are not a mean and a reciprocal deviation for "
                   "each column. Make it again.",
                   path, text->count);
  if (width && half != (size_t)width)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has statistics for %zu values a frame, but the data has %d. Make a norm file of this "
                   "data with dtrain convert.",
                   path, half, width);
  return DT_OK;
}

dt_status norm_read(const char *path, int width, norm *out) {
  *out = (norm){0};
  char *content;
  DT_TRY(file_read_text(path, NORM_MAX_BYTES, &content));
  norm_text text = {0};
  dt_status status;
  DT_TRY_GOTO(scan(&(number_scanner){path, content, .line = 1}, &text));
  DT_TRY_GOTO(check_counts(path, &text, width));
  DT_TRY_GOTO(norm_create((int)(text.count / 2), out));
  memcpy(out->mean, text.values, (size_t)out->width * sizeof(float));
  memcpy(out->scale, text.values + out->width, (size_t)out->width * sizeof(float));
done:
  free(text.values);
  free(content);
  return status;
}

dt_status norm_write(const char *path, const norm *statistics) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  for (int half = 0; half < 2; half++) {
    fprintf(writer.stream, "vec %d\n", statistics->width);
    numbers_print(&writer, half ? statistics->scale : statistics->mean, (size_t)statistics->width);
  }
  return file_finish(&writer, DT_OK);
}

/* ---- Measuring ---- */

dt_status norm_sums_create(int width, norm_sums *sums) {
  *sums = (norm_sums){.width = width};
  DT_TRY(DT_NEW(sums->origin, 3 * (size_t)width));
  sums->sum = sums->origin + width;
  sums->squares = sums->sum + width;
  return DT_OK;
}

static inline void add_value(norm_sums *sums, int column, double value) {
  double distance = value - sums->origin[column];
  sums->sum[column] += distance;
  sums->squares[column] += distance * distance;
}

void norm_sums_add(norm_sums *sums, const float *rows, int64_t count) {
  for (int64_t row = 0; row < count; row++, sums->rows++, rows += sums->width) {
    if (sums->rows == 0)
      for (int c = 0; c < sums->width; c++) sums->origin[c] = rows[c];
    for (int c = 0; c < sums->width; c++) add_value(sums, c, rows[c]);
  }
}

void norm_sums_add_doubles(norm_sums *sums, const double *rows, int64_t count) {
  if (sums->rows == 0 && count > 0) memcpy(sums->origin, rows, (size_t)sums->width * sizeof *rows);
  sums->rows += count;
  for (int64_t row = 0; row < count; row++, rows += sums->width)
    for (int c = 0; c < sums->width; c++) add_value(sums, c, rows[c]);
}

void norm_sums_column(const norm_sums *sums, int column, double *mean, double *deviation) {
  double shift = sums->sum[column] / (double)sums->rows, square = sums->squares[column] / (double)sums->rows;
  *mean = sums->origin[column] + shift;
  *deviation = isfinite(square) ? sqrt(fmax(square - shift * shift, 0)) : INFINITY;
  if (*deviation <= 4 * DBL_EPSILON * fabs(*mean)) *deviation = 0;
}

dt_status norm_from_sums(const norm_sums *sums, norm *out) {
  DT_TRY(norm_create(sums->width, out));
  for (int c = 0; c < sums->width && sums->rows; c++) {
    double mean, deviation;
    norm_sums_column(sums, c, &mean, &deviation);
    out->mean[c] = (float)mean;
    if (deviation > FLT_MIN) out->scale[c] = (float)(1 / deviation);
  }
  return DT_OK;
}

dt_status norm_from_sums_precisely(const norm_sums *sums, norm *out) {
  DT_TRY(norm_create(sums->width, out));
  DT_TRY(norm_make_precise(out));
  for (int c = 0; c < sums->width; c++) {
    double deviation;
    norm_sums_column(sums, c, &out->precise_mean[c], &deviation);
    out->precise_scale[c] = deviation > 0 ? 1 / deviation : 1;
  }
  return DT_OK;
}

void norm_sums_free(norm_sums *sums) {
  free(sums->origin);
  *sums = (norm_sums){0};
}

const file_format norm_format = {
    .name = "norm",
    .label = ".norm",
    .holds = HOLDS_STATISTICS,
    .endings = {".norm"},
    .magics = {"vec", "\xEF\xBB\xBFvec"},
    .trusts_name = true,
};
