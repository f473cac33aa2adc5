/* The ROC curve of each class against the rest, and the exact area under it, in 8 bytes a row.
 *
 * The area is the share of pairs, a row of the class and a row outside it, that the class's score puts in the
 * right order, a tie counting half. So the rows come by twice: roc_note keeps each one's score for its own
 * class, and after roc_sort, roc_rank places its other scores among those. */
#pragma once

#include "src/eval/pass.h"

enum { ROC_STEPS = 200 }; /* of the true positive rate */

typedef struct {
  const eval_pass *pass;
  int classes;
  int64_t *keys;                  /* [all rows]: a class in the high half, and a score in the low one */
  int64_t *starts;                /* [classes + 1]: each class's first key, once they are sorted */
  int64_t *half_pairs;            /* [classes]: 2 for a pair in the right order, and 1 for a tie */
  double (*bends)[ROC_STEPS + 1]; /* [classes]: second differences of the false positives, step by step */
} roc;

/* Free it even on failure. */
dt_status roc_create(const eval_pass *pass, roc *self);
void roc_free(roc *self);

/* `scores` has a row of the net's outputs for each label. */
void roc_note(roc *self, int64_t first_row, int64_t rows, const int32_t *labels, const float *scores);
dt_status roc_sort(roc *self); /* collective */
void roc_rank(roc *self, int64_t rows, const int32_t *labels, const float *scores);

/* The area, and the false positive rate at which the true one reaches each step. Of two classes they are the
 * second's. Of more they are means, without any class that has no row or every row. NAN if that leaves none.
 * Collective. */
dt_status roc_finish(roc *self, double *area, double false_rates[ROC_STEPS + 1]);
