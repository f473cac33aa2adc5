/* What plan_create works out for every backend, before the backend makes its executor. */
#pragma once

#include "kernels/exchange.h"
#include "kernels/sequence.h"

typedef struct {
  /* Its stages, parameters and communicator are the plan's own copies. The gather's arrays and the
   * class weights are the caller's, and may be read only while the executor is made. */
  plan_spec spec;
  activation last_activation; /* the loss applies it, as it needs z, and so the last stage has none */
  stage_links *links;         /* for each stage */
  placement *places; /* for each parameter: the trained ones, the running statistics, the frozen ones */
  size_t
      changing;  /* the floats that steps change: the trained ones, and the statistics that are not frozen */
  size_t floats; /* of all parameters, padding included */
  exchange_schedule schedule;
  const struct backend_executor *lender; /* that of spec.weights_of, or NULL */
} plan_layout;
