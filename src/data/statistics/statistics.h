/* What a row set's values are like: each column's mean and deviation, and the targets' reach. */
#pragma once

#include "comm/comm.h"
#include "src/data/rows/rowset.h"
#include "src/formats/model/norm.h"

typedef enum { SIDE_INPUTS, SIDE_TARGETS } data_side;

/* Columns that share their statistics, as a channel's do: runs of `run` columns go to `count` groups in turn.
 * Zeroed, each column is on its own. */
typedef struct {
  int count, run;
} column_groups;

static inline int column_group(column_groups groups, int column) {
  return column / groups.run % groups.count;
}

/* Of the rows' anchors, each value taken times `unit`. Each rank reads only its share, and the result does
 * not depend on ranks or threads. Collective; `ranks` is NULL to work alone. */
dt_status statistics_compute(const rowset *rows, data_side side, column_groups groups, double unit,
                             comm *ranks, int threads, norm *out);

/* Fills counts[classes], which start at zero, with the rows of each class. Other labels are left for the
 * loader to refuse. Collective, likewise. */
dt_status statistics_count_classes(const rowset *rows, comm *ranks, int classes, double *counts);

/* For a net that ends in a sigmoid: warns, ending with `advice`, where the targets lie far outside 0 to 1. */
dt_status statistics_warn_beyond_sigmoid(const rowset *rows, const char *advice);
