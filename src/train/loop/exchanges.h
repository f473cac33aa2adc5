/* What an exchange asks of the ranks, and advice on choosing one. kernels/exchange.h says how each works. */
#pragma once

#include "src/train/loop/train.h"

/* Fails unless all ranks would start the same collectives. Before the plan is made. Collective. */
dt_status exchanges_compare_keys(const trainer *t);

/* By factors each rank forms the gradient itself, so ranks whose GEMMs round differently would drift apart
 * in silence. Fails unless they have the same kernels; thread counts may differ. Collective. */
dt_status exchanges_compare_kernels(const trainer *t);

/* Names an exact exchange that would send under half the bytes, if there is one. */
dt_status exchanges_advise_on_bytes(trainer *t);

/* Warns when the ranks have spent longer exchanging than computing. */
void exchanges_advise_on_time(trainer *t);
