/* The mean and deviation of each column, for `normalize`. */
#pragma once

#include "comm/comm.h"
#include "src/data/rowset.h"
#include "src/formats/norm.h"

typedef enum { SIDE_INPUTS, SIDE_TARGETS } data_side;

/* Of the rows' anchors, each value taken times `unit`. Each rank reads only its share, and the result does
 * not depend on ranks or threads. Collective; `ranks` is NULL to work alone. */
dt_status statistics_compute(const rowset *rows, data_side side, double unit, comm *ranks, int threads,
                             norm *out);
