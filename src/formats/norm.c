#include "src/formats/norm.h"

#include "base/memory.h"
#include "src/formats/numbers.h"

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

dt_status norm_copy(const norm *from, int width, norm *out) {
  *out = (norm){0};
  if (from->width == 0) return DT_OK;
  DT_TRY(norm_create(width, out));
  for (int c = 0; c < width; c++) {
    out->mean[c] = from->mean[c % from->width];
    out->scale[c] = from->scale[c % from->width];
  }
  return DT_OK;
}

void norm_free(norm *statistics) {
  free(statistics->mean);
  free(statistics->scale);
  *statistics = (norm){0};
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

void norm_sums_add(norm_sums *sums, const float *rows, int64_t count) {
  for (int64_t row = 0; row < count; row++, sums->rows++, rows += sums->width) {
    if (sums->rows == 0)
      for (int c = 0; c < sums->width; c++) sums->origin[c] = rows[c];
    for (int c = 0; c < sums->width; c++) {
      double distance = rows[c] - sums->origin[c];
      sums->sum[c] += distance;
      sums->squares[c] += distance * distance;
    }
  }
}

dt_status norm_from_sums(const norm_sums *sums, norm *out) {
  DT_TRY(norm_create(sums->width, out));
  for (int c = 0; c < sums->width && sums->rows; c++) {
    double shift = sums->sum[c] / (double)sums->rows;
    double variance = sums->squares[c] / (double)sums->rows - shift * shift;
    out->mean[c] = (float)(sums->origin[c] + shift);
    if (variance > (double)FLT_MIN * FLT_MIN) out->scale[c] = (float)(1 / sqrt(variance));
  }
  return DT_OK;
}

void norm_sums_free(norm_sums *sums) {
  free(sums->origin);
  *sums = (norm_sums){0};
}
