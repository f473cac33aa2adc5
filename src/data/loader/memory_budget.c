#include "src/data/loader/memory_budget.h"

#include "base/cgroup.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/proc.h"

#include <math.h>

/* A cgroup's own usage counts the page cache, which gives way. So the ranks' resident sets are taken off
 * instead. */
int64_t memory_budget_of_host(int node_ranks) {
  int64_t available = 1024 * proc_figure("/proc/meminfo", "MemAvailable:", INT64_MAX / 1024);
  int64_t taken = 1024 * proc_figure("/proc/self/status", "VmRSS:", 0);
  int64_t limit = (int64_t)fmin(cgroup_memory_bytes(), 0x1p62);
  int64_t share = min64(available / node_ranks, limit / node_ranks - taken);
  return max64(min64(share, memory_address_space_left()), 0);
}

dt_status memory_budget_measure(backend_device *device, int node_ranks, memory_budget *out) {
  out->host = out->device = memory_budget_of_host(node_ranks) / 3 * 2;
  if (device->is_host) return DT_OK;
  size_t free_bytes = 0;
  DT_TRY(device->ops->free_bytes(device, &free_bytes));
  out->device = (int64_t)(free_bytes / 5 * 4);
  return DT_OK;
}
