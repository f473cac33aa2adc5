/* Column statistics, and QuickNet's norm file of them: `vec D`, D means, `vec D`, D reciprocal deviations, a
 * value a line. The `vec` lines may be missing. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Column c is normalised as (x - mean[c]) * scale[c]. All zero means no normalisation. */
typedef struct {
  int width;
  float *mean, *scale;
} norm;

/* Allocates statistics that change nothing: means of 0 and scales of 1. */
dt_status norm_create(int width, norm *out);

/* `width` columns, of which column c is column c mod from->width of `from`. An empty norm stays empty. */
dt_status norm_copy(const norm *from, int width, norm *out);

void norm_free(norm *statistics);

/* A file that has not `width` columns is refused, unless `width` is 0. */
dt_status norm_read(const char *path, int width, norm *out);
dt_status norm_write(const char *path, const norm *statistics);

/* ---- Measuring: the mean and population deviation of rows seen so far ---- */

typedef struct {
  int width;
  int64_t rows;
  double *origin, *sum, *squares; /* sums are about the first row, so that large means cost no precision */
} norm_sums;

dt_status norm_sums_create(int width, norm_sums *sums);
void norm_sums_add(norm_sums *sums, const float *rows, int64_t count);

/* A constant column is only centred. */
dt_status norm_from_sums(const norm_sums *sums, norm *out);
void norm_sums_free(norm_sums *sums);
