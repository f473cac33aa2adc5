/* What a row set's values are like: each column's mean and deviation, and the targets' reach. */
#pragma once

#include "comm/comm.h"
#include "src/data/rows/rowset.h"
#include "src/formats/model/norm.h"

typedef enum { SIDE_INPUTS, SIDE_TARGETS } data_side;

/* Of the rows' anchors, each value taken times `unit`. Each rank reads only its share, and the result does
 * not depend on ranks or threads. Collective; `ranks` is NULL to work alone. */
dt_status statistics_compute(const rowset *rows, data_side side, double unit, comm *ranks, int threads,
                             norm *out);

/* For a net that ends in a sigmoid: warns, ending with `advice`, where the targets lie far outside 0 to 1. */
dt_status statistics_warn_beyond_sigmoid(const rowset *rows, const char *advice);
