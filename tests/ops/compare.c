/* Comparisons that say which tensor is off, by how much, and where. */
#include "tests/ops/harness.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

int trial_tensors(const trial *t, state_part part, tensor tensors[NET_MAX_TENSORS]) {
  static const char *const parts[PART_COUNT] = {"", "moment of ", "second moment of ", "block delta of "};
  const char *prefix = part == PART_MOMENT && t->of.mode->gradient_only ? "gradient of " : parts[part];
  for (int i = 0; i < t->net.table_count; i++) {
    const parameter *p = &t->net.table[i];
    char name[LAYER_NAME_BYTES];
    tensors[i] = (tensor){.first = p->offset, .count = p->count, .width = p->count / (size_t)p->dims[0]};
    snprintf(tensors[i].name, sizeof tensors[i].name, "%s%.64s", prefix,
             net_parameter_name(&t->net, p, name));
  }
  return t->net.table_count;
}

/* The size of a tensor's values, in two norms. A NaN counts as infinite. */
typedef struct {
  double squares, largest;
  size_t where;
} size;

static void size_add(size *s, double value, size_t where) {
  double magnitude = isnan(value) ? INFINITY : fabs(value);
  s->squares += magnitude * magnitude;
  if (magnitude > s->largest) s->largest = magnitude, s->where = where;
}

/* The rows and columns that hold the large errors tell an edge or a single tile from a fault throughout. */
static void print_extent(const comparison *c, const tensor *part, double threshold) {
  size_t count = 0, top = SIZE_MAX, bottom = 0, left = SIZE_MAX, right = 0;
  for (size_t i = 0; i < part->count; i++) {
    if (fabs(c->got[part->first + i] - c->want[part->first + i]) < threshold) continue;
    size_t row = i / part->width, column = i % part->width;
    if (count++ == 0) top = row;
    bottom = row;
    if (column < left) left = column;
    if (column > right) right = column;
  }
  print_error("    %zu values are off by %.2g or more, in rows %zu-%zu and columns %zu-%zu\n", count,
              threshold, top, bottom, left, right);
}

/* The 2-norm finds a small fault in many values, and the largest error a large fault in one. */
bool compare_tensor(const comparison *c, const tensor *part) {
  size error = {0}, change = {0}, value = {0}, doubt = {0};
  for (size_t i = part->first; i < part->first + part->count; i++) {
    size_add(&error, c->got[i] - c->want[i], i);
    size_add(&change, c->want[i] - (c->start ? c->start[i] : 0), i);
    size_add(&value, c->want[i], i);
    if (c->doubted) size_add(&doubt, c->doubted[i] - c->want[i], i);
  }
  double scale = fmax(sqrt(change.squares), c->least_scale * sqrt((double)part->count)),
         storage = 4 * FLT_EPSILON;
  double allowed = c->tolerance * scale + storage * sqrt(value.squares) + 1.25 * sqrt(doubt.squares);
  double allowed_one =
      2 * c->tolerance * fmax(change.largest, c->least_scale) + storage * value.largest + 2 * doubt.largest;
  bool well = isfinite(allowed) && sqrt(error.squares) <= allowed && error.largest <= allowed_one;
  if (well || c->quiet) return well;

  size_t at = error.where - part->first;
  print_error("  %s [%zu][%zu]: off by %.2g, where %.2g is allowed\n", part->name, part->count / part->width,
              part->width, sqrt(error.squares) / scale, allowed / scale);
  print_error("    the worst, [%zu][%zu], is %.7g for %.7g, where a difference of %.2g is allowed\n",
              at / part->width, at % part->width, c->got[error.where], c->want[error.where], allowed_one);
  print_extent(c, part, fmin(allowed_one, error.largest / 2));
  return false;
}

bool compare_bits(const trial *t, const char *what, const host_state *got, const host_state *want) {
  bool well = true;
  for (state_part part = 0; part < PART_COUNT; part++) {
    tensor tensors[NET_MAX_TENSORS];
    int count = trial_tensors(t, part, tensors);
    const float *a = got->parts[part], *b = want->parts[part];
    for (const tensor *each = tensors; each < tensors + count; each++) {
      size_t differing = 0, last = 0;
      for (size_t i = each->first; i < each->first + each->count; i++)
        if (a[i] != b[i]) differing++, last = i;
      if (differing == 0) continue;
      print_error("  %s: %zu of %zu values differ in %s, such as %.9g for %.9g\n", what, differing,
                  each->count, each->name, a[last], b[last]);
      well = false;
    }
  }
  return well;
}
