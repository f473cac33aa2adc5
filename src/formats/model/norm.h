/* Column statistics, and QuickNet's norm file of them: `vec D`, D means, `vec D`, D reciprocal deviations, a
 * value a line. The `vec` lines may be missing. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Column c is normalised as (x - mean[c]) * scale[c]. All zero means no normalisation.
 *
 * Data that float32 cannot hold has precise statistics. The host applies those, in double, before the cast to
 * float; `mean` and `scale`, which the device applies, are then 0 and 1. */
typedef struct {
  int width;
  float *mean, *scale;
  double *precise_mean, *precise_scale; /* NULL for other data */
} norm;

/* Allocates statistics that change nothing: means of 0 and scales of 1. */
dt_status norm_create(int width, norm *out);

/* Adds precise statistics to those of norm_create. They are the caller's to fill. */
dt_status norm_make_precise(norm *statistics);

/* `width` columns, of which column c is column c mod from->width of `from`. An empty norm stays empty. */
dt_status norm_copy(const norm *from, int width, norm *out);

void norm_free(norm *statistics);

/* Precise statistics on [rows][width] values that are first multiplied by `unit`. Returns how many values
 * came before the first that float32 cannot hold even so. */
size_t norm_apply_precisely(const norm *statistics, double unit, const double *values, int64_t rows,
                            float *to);

/* Whether a column needs precise statistics: float32 rounds it by `error`, which is more than a thousandth of
 * its deviation, or it lies near an end of float32's range. */
bool norm_exceeds_float(double mean, double deviation, double error);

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
void norm_sums_add_doubles(norm_sums *sums, const double *rows, int64_t count);

/* Of one row or more. A deviation that is only float64's own rounding is 0. */
void norm_sums_column(const norm_sums *sums, int column, double *mean, double *deviation);

/* A constant column is only centred. */
dt_status norm_from_sums(const norm_sums *sums, norm *out);
dt_status norm_from_sums_precisely(const norm_sums *sums, norm *out);
void norm_sums_free(norm_sums *sums);
