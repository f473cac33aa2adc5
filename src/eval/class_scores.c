/* The error, each class's precision, recall and F1, the confusion matrix and the AUC. */
#include "base/memory.h"
#include "src/eval/roc.h"
#include "src/eval/scores.h"

#include <stdlib.h>
#include <string.h>

enum {
  PAIRED_MOST_CLASSES = 1024,  /* the matrix takes classes^2 counts, and the AUC rows * classes searches */
  KEPT_MOST_SCORES = 16 << 20, /* with more, the AUC runs the net a second time */
};

enum { LABELLED, GUESSED, RIGHT, TALLIES };

typedef struct {
  const eval_pass *pass;
  int classes, width;
  double loss;
  int64_t (*tallies)[TALLIES]; /* [classes] */
  int64_t *confusion;          /* [label][guess]; NULL for too many classes, and then there is no `roc` */
  roc roc;
  int32_t *kept_labels; /* NULL, or of this rank's rows */
  float *kept_scores;
} class_scores;

static void note_scores(class_scores *self, const eval_batch *batch) {
  float *scores = batch->result.outputs;
  model_make_probabilities(self->pass->model, scores, batch->rows);
  roc_note(&self->roc, batch->first_row, batch->rows, batch->targets, scores);
  if (!self->kept_scores) return;
  int64_t row = batch->first_row - self->pass->rows->targets.first;
  memcpy(self->kept_labels + row, batch->targets, (size_t)batch->rows * sizeof(int32_t));
  memcpy(self->kept_scores + row * self->width, scores, (size_t)(batch->rows * self->width) * sizeof *scores);
}

static dt_status count_batch(void *context, const eval_batch *batch) {
  class_scores *self = context;
  const int32_t *labels = batch->targets, *guesses = batch->result.guesses;
  self->loss += batch->result.loss;
  for (int64_t row = 0; row < batch->rows; row++) {
    self->tallies[labels[row]][LABELLED]++;
    self->tallies[guesses[row]][GUESSED]++;
    self->tallies[labels[row]][RIGHT] += labels[row] == guesses[row];
    if (self->confusion) self->confusion[labels[row] * self->classes + guesses[row]]++;
  }
  if (self->confusion) note_scores(self, batch);
  return DT_OK;
}

static dt_status rank_batch(void *context, const eval_batch *batch) {
  class_scores *self = context;
  model_make_probabilities(self->pass->model, batch->result.outputs, batch->rows);
  roc_rank(&self->roc, batch->rows, batch->targets, batch->result.outputs);
  return DT_OK;
}

/* Of no rows it is 0. */
static json_t *share(int64_t part, int64_t whole) {
  return json_real(whole > 0 ? (double)part / (double)whole : 0);
}

static dt_status add_tallies(class_scores *self, json_t *results) {
  DT_TRY(pass_sum_doubles(self->pass, &self->loss, 1));
  DT_TRY(pass_sum_integers(self->pass, (int64_t *)self->tallies, (size_t)self->classes * TALLIES));
  const name_list *names = &self->pass->model->names.classes;
  int64_t rows = self->pass->rows->targets.total, wrong = rows;
  for (int c = 0; c < self->classes; c++) wrong -= self->tallies[c][RIGHT];
  json_object_set_new(results, "loss", score_to_json(self->loss / (double)rows));
  json_object_set_new(results, "error", share(wrong, rows));
  json_object_set_new(results, "rows", json_integer(rows));
  for (int c = 0; c < self->classes; c++) {
    const int64_t *tally = self->tallies[c];
    score_append(results, "classes", c < names->count ? json_string(names->items[c]) : json_sprintf("%d", c));
    score_append(results, "precision", share(tally[RIGHT], tally[GUESSED]));
    score_append(results, "recall", share(tally[RIGHT], tally[LABELLED]));
    score_append(results, "f1", share(2 * tally[RIGHT], tally[GUESSED] + tally[LABELLED]));
  }
  return DT_OK;
}

static dt_status add_auc(class_scores *self, json_t *results, json_t *plots) {
  DT_TRY(roc_sort(&self->roc));
  if (self->kept_scores)
    roc_rank(&self->roc, self->pass->rows->targets.count, self->kept_labels, self->kept_scores);
  else
    DT_TRY(pass_visit(self->pass, rank_batch, self));
  double area, false_rates[ROC_STEPS + 1];
  DT_TRY(roc_finish(&self->roc, &area, false_rates));
  json_object_set_new(results, "auc", score_to_json(area));
  for (int step = 0; plots && !isnan(area) && step <= ROC_STEPS; step++)
    score_append(plots, "roc", json_real(false_rates[step]));
  return DT_OK;
}

static dt_status add_confusion(class_scores *self, json_t *results) {
  DT_TRY(pass_sum_integers(self->pass, self->confusion, (size_t)self->classes * (size_t)self->classes));
  const int64_t *count = self->confusion;
  for (int label = 0; label < self->classes; label++) {
    json_t *row = json_array();
    for (int guess = 0; guess < self->classes; guess++) json_array_append_new(row, json_integer(*count++));
    score_append(results, "confusion", row);
  }
  return DT_OK;
}

static dt_status allocate(class_scores *self) {
  size_t classes = (size_t)self->classes, rows = (size_t)self->pass->rows->targets.count;
  DT_TRY(DT_NEW(self->tallies, classes));
  if (classes > PAIRED_MOST_CLASSES) return DT_OK;
  DT_TRY(DT_NEW(self->confusion, classes * classes));
  DT_TRY(roc_create(self->pass, &self->roc));
  if (rows * (size_t)self->width > KEPT_MOST_SCORES) return DT_OK;
  DT_TRY(DT_NEW(self->kept_labels, rows));
  return DT_NEW(self->kept_scores, rows * (size_t)self->width);
}

dt_status score_classes(const eval_pass *pass, json_t *results, json_t *plots) {
  const model *m = pass->model;
  class_scores self = {.pass = pass, .classes = model_class_count(m), .width = m->net.outputs};
  dt_status status;
  DT_TRY_GOTO(allocate(&self));
  DT_TRY_GOTO(pass_visit(pass, count_batch, &self));
  DT_TRY_GOTO(add_tallies(&self, results));
  if (self.confusion) DT_TRY_GOTO(add_auc(&self, results, plots));
  if (self.confusion) DT_TRY_GOTO(add_confusion(&self, results));
done:
  free(self.tallies);
  free(self.confusion);
  roc_free(&self.roc);
  free(self.kept_labels);
  free(self.kept_scores);
  return status;
}
