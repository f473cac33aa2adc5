/* What an exchange asks of the ranks, and advice on choosing one. kernels/exchange.h says how each works.
 * All of it is for jobs of several ranks. */
#pragma once

#include "src/train/loop/train.h"

/* Fails unless all ranks would start the same collectives. Before the plan is made. Collective. */
dt_status exchanges_compare_keys(const train_job *job);

/* By factors each rank forms the gradient itself, so ranks whose GEMMs round differently would drift apart
 * in silence. Fails unless they have the same kernels; thread counts may differ. Collective. */
dt_status exchanges_compare_kernels(const hardware *hw, const backend_plan *plan);

/* Names an exact exchange that would send under half the bytes of `chosen`, if there is one. */
dt_status exchanges_advise_on_bytes(const backend_plan *plan, exchange_kind chosen);

/* For ranks that have spent longer exchanging than computing. */
void exchanges_advise_on_time(const train_job *job, train_times times);
