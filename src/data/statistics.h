/* The mean and deviation of each column, for `normalize` and for norm files. */
#pragma once

#include "comm/comm.h"
#include "src/data/rowset.h"

typedef enum { SIDE_INPUTS, SIDE_TARGETS } data_side;

/* Over the rows' anchors, in the files' own units. `scale` is the reciprocal of the population's standard
 * deviation, or 1 for a constant column. Both have that side's width. Each rank reads only its share, and the
 * result does not depend on ranks or threads. Collective, failures included; `ranks` is NULL to work alone.
 */
dt_status statistics_compute(const rowset *rows, data_side side, comm *ranks, int threads, float *mean,
                             float *scale);
