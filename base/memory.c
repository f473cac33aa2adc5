#include "base/memory.h"

#include "base/integer.h"
#include "base/proc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

void *memory_zeroed(size_t count, size_t item_bytes) {
  void *memory = calloc(count ? count : 1, item_bytes);
  if (!memory) (void)memory_fail((double)count * (double)item_bytes, NULL);
  return memory;
}

static int64_t limit_of(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX ? (int64_t)limit.rlim_cur : INT64_MAX;
}

bool memory_is_limited(void) { return min64(limit_of(RLIMIT_AS), limit_of(RLIMIT_DATA)) < INT64_MAX; }

int64_t memory_address_space_left(void) {
  return min64(limit_of(RLIMIT_AS) - 1024 * proc_figure("/proc/self/status", "VmSize:", 0),
               limit_of(RLIMIT_DATA) - 1024 * proc_figure("/proc/self/status", "VmData:", 0));
}

const char *memory_advice(void) {
  if (!memory_is_limited()) return "";
  return limit_of(RLIMIT_AS) <= limit_of(RLIMIT_DATA) ? " Raise `ulimit -v`." : " Raise `ulimit -d`.";
}

dt_status memory_fail(double bytes, const char *purpose) {
  return DT_FAIL(DT_FAILED, "out of memory: %.1f MB more was needed%s%s.%s", bytes / 1e6,
                 purpose ? " for " : "", purpose ? purpose : "", memory_advice());
}

dt_status memory_grow(void *address_of_pointer, size_t count, size_t item_bytes) {
  char *items;
  memcpy((void *)&items, address_of_pointer, sizeof items);
  if ((count & (count - 1)) == 0) { /* the room is always a power of two */
    items = reallocarray(items, count ? 2 * count : 1, item_bytes);
    if (!items) return memory_fail(2 * (double)count * (double)item_bytes, NULL);
    memcpy(address_of_pointer, (void *)&items, sizeof items);
  }
  memset(items + count * item_bytes, 0, item_bytes);
  return DT_OK;
}
