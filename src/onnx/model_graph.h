#pragma once

#include "src/model/model.h"
#include "src/net/operators.h"

/* All that `predict` does, from the first node to the last. Both have the type and the dims of a row, after a
 * first axis that is free. The model outlives the graph. Free it even on failure. */
dt_status model_graph_build(const model *m, net_graph *g);
