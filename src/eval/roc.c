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

enum { SEARCHES = 16, CACHED_ROWS = 4096 };

/* For each wanted key, the first of keys low .. high - 1 that is not below it, or `high`. The searches go
 * side by side and without branches, so that their cache misses overlap. */
static void find_keys(const int64_t *keys, int64_t low, int64_t high, const int64_t *wanted, int count,
                      int64_t *found) {
  for (int i = 0; i < count; i++) found[i] = low;
  for (int64_t left = high - low; left > 0; left /= 2)
    for (int i = 0; i < count; i++)
      found[i] += (left - left / 2) & -(int64_t)(keys[found[i] + left / 2] < wanted[i]);
}

static int64_t find_key(const int64_t *keys, int64_t low, int64_t high, int64_t key) {
  int64_t found;
  find_keys(keys, low, high, &key, 1, &found);
  return found;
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
static void rank_keys(roc *self, int c, const int64_t *wanted, int count) {
  int64_t start = self->starts[c], end = self->starts[c + 1], positives = end - start, found[SEARCHES];
  find_keys(self->keys, start, end, wanted, count, found);
  for (int i = 0; i < count; i++) {
    bool ties = found[i] < end && self->keys[found[i]] == wanted[i];
    int64_t not_below = end - found[i],
            above = ties ? end - find_key(self->keys, found[i], end, wanted[i] + 1) : not_below;
    self->half_pairs[c] += above + not_below;
    int64_t first = above * ROC_STEPS / positives, last = max64(not_below * ROC_STEPS / positives, first + 1);
    self->bends[c][first] += 1 / (double)(last - first);
    self->bends[c][last] -= 1 / (double)(last - first);
  }
}

static void rank_class(roc *self, int c, int64_t first, int64_t end, const int32_t *labels,
                       const float *scores) {
  int64_t positives = self->starts[c + 1] - self->starts[c], wanted[SEARCHES];
  int count = 0;
  for (int64_t row = first; row < end && positives > 0; row++) {
    if (labels[row] == c) continue;
    wanted[count] = key_of(self, scores, row, c);
    if (wanted[count] < self->keys[self->starts[c]]) /* as for most wrong classes of a good model */
      self->half_pairs[c] += 2 * positives;
    else if (++count == SEARCHES)
      rank_keys(self, c, wanted, count), count = 0;
  }
  rank_keys(self, c, wanted, count);
}

/* A class at a time, whose keys then stay in the cache. */
void roc_rank(roc *self, int64_t rows, const int32_t *labels, const float *scores) {
  for (int64_t first = 0; first < rows; first += CACHED_ROWS)
    for (int c = first_scored_class(self); c < self->classes; c++)
      rank_class(self, c, first, min64(first + CACHED_ROWS, rows), labels, scores);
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
