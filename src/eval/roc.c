#include "src/eval/roc.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

dt_status roc_create(const eval_pass *pass, roc *self) {
  *self = (roc){.pass = pass, .classes = model_class_count(pass->model)};
  DT_TRY(DT_NEW(self->keys, (size_t)pass->rows->targets.total));
  DT_TRY(DT_NEW(self->starts, (size_t)self->classes + 1));
  DT_TRY(DT_NEW(self->half_pairs, (size_t)self->classes));
  return DT_NEW(self->bends, (size_t)self->classes);
}

void roc_free(roc *self) {
  free(self->keys);
  free(self->starts);
  free(self->half_pairs);
  free(self->bends);
}

static int first_scored_class(const roc *self) { return self->classes == 2; }

/* Keys sort by class, and then by score. A single output is the second class's score. */
static int64_t key_of(const roc *self, const float *scores, int64_t row, int c) {
  int width = self->pass->model->net.outputs;
  float score = scores[row * width + min64(c, width - 1)] + 0.0f; /* the sum turns -0 into 0 */
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  return (int64_t)c << 32 | (bits >> 31 ? ~bits : bits | 1u << 31);
}

/* The first of keys low .. high - 1 that is not below `key`, or `high`. */
static int64_t find_key(const int64_t *keys, int64_t low, int64_t high, int64_t key) {
  if (low == high || key <= keys[low]) return low; /* as for most wrong classes of a good model */
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (keys[middle] < key)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void roc_note(roc *self, int64_t first_row, int64_t rows, const int32_t *labels, const float *scores) {
  for (int64_t row = 0; row < rows; row++)
    self->keys[first_row + row] = key_of(self, scores, row, labels[row]);
}

static int compare_keys(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

dt_status roc_sort(roc *self) {
  int64_t rows = self->pass->rows->targets.total;
  DT_TRY(pass_sum_integers(self->pass, self->keys, (size_t)rows)); /* other ranks' rows were zero */
  qsort(self->keys, (size_t)rows, sizeof *self->keys, compare_keys);
  for (int64_t c = 0; c <= self->classes; c++) self->starts[c] = find_key(self->keys, 0, rows, c << 32);
  return DT_OK;
}

/* A row outside the class turns into a false positive evenly over the steps of the rows that it ties with. */
static void rank_key(roc *self, int c, int64_t key) {
  int64_t start = self->starts[c], end = self->starts[c + 1], positives = end - start;
  if (positives == 0) return;
  int64_t first_tie = find_key(self->keys, start, end, key);
  int64_t above = end - find_key(self->keys, first_tie, end, key + 1), not_below = end - first_tie;
  self->half_pairs[c] += above + not_below;
  if (above == positives) return;
  int64_t first = above * ROC_STEPS / positives, last = max64(not_below * ROC_STEPS / positives, first + 1);
  self->bends[c][first] += 1 / (double)(last - first);
  self->bends[c][last] -= 1 / (double)(last - first);
}

void roc_rank(roc *self, int64_t rows, const int32_t *labels, const float *scores) {
  for (int64_t row = 0; row < rows; row++)
    for (int c = first_scored_class(self); c < self->classes; c++)
      if (c != labels[row]) rank_key(self, c, key_of(self, scores, row, c));
}

dt_status roc_finish(roc *self, double *area, double false_rates[ROC_STEPS + 1]) {
  DT_TRY(pass_sum_integers(self->pass, self->half_pairs, (size_t)self->classes));
  DT_TRY(pass_sum_doubles(self->pass, (double *)self->bends, (size_t)self->classes * (ROC_STEPS + 1)));
  double areas = 0, rates[ROC_STEPS + 1] = {0}, counted = 0;
  for (int c = first_scored_class(self); c < self->classes; c++) {
    double positives = (double)(self->starts[c + 1] - self->starts[c]);
    double negatives = (double)self->pass->rows->targets.total - positives, slope = 0, false_positives = 0;
    if (positives == 0 || negatives == 0) continue;
    counted++;
    areas += (double)self->half_pairs[c] / (2 * positives * negatives);
    for (int step = 0; step < ROC_STEPS; step++) {
      slope += self->bends[c][step];
      false_positives += slope;
      rates[step + 1] += false_positives / negatives;
    }
  }
  *area = areas / counted;
  for (int step = 0; step <= ROC_STEPS; step++) false_rates[step] = rates[step] / counted;
  return DT_OK;
}
