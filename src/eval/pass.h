/* A pass of a model over an iterator's rows, which brings outputs and targets to the host, a batch at a time.
 * Each live frame of a sequence comes as a row of its own.
 */
#pragma once

#include "comm/comm.h"
#include "src/data/loader/iterator.h"
#include "src/model/model.h"

typedef struct {
  const model *model;
  backend_device *device;
  backend_plan *plan;  /* any of the model's */
  bool carries;        /* it does, for one row at a time */
  iterator *rows;      /* this rank's share */
  comm *ranks;         /* that hold the other shares; NULL if there are none */
  const rowset *files; /* NULL, or what `rows` reads: values are then scored against its unrounded targets */
  bool guesses;        /* are wanted even if the model has no classes */
} eval_pass;

typedef struct {
  int64_t first_row, rows; /* counted over all ranks */
  evaluation result;       /* with outputs, which a visitor may change, and for classes guesses */
  void *targets; /* NULL, or as the slab has them: [rows] int32 for classes, else [rows][outputs] float */
} eval_batch;

typedef dt_status batch_visitor(void *context, const eval_batch *batch);

/* The most rows in a batch. */
int64_t pass_batch_rows(const eval_pass *pass);

/* Not collective. */
dt_status pass_visit(const eval_pass *pass, batch_visitor *visit, void *context);

/* Sums over the ranks that share the pass. */
static inline dt_status pass_sum_doubles(const eval_pass *pass, double *values, size_t count) {
  return pass->ranks ? comm_sum_doubles(pass->ranks, values, count) : DT_OK;
}

static inline dt_status pass_sum_integers(const eval_pass *pass, int64_t *values, size_t count) {
  return pass->ranks ? comm_sum_integers(pass->ranks, values, count) : DT_OK;
}
