/* How much memory data may take. */
#pragma once

#include "kernels/backend.h"

/* Bytes that one of `node_ranks` ranks on this node can still take, with a margin for everything else. Where
 * the device is_host, the two are the same memory. */
typedef struct {
  int64_t host, device;
} memory_budget;

/* The host's, without the margin. */
int64_t memory_budget_of_host(int node_ranks);

dt_status memory_budget_measure(backend_device *device, int node_ranks, memory_budget *out);
