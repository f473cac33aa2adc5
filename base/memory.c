#include "base/memory.h"

#include <stdlib.h>

void *memory_zeroed(size_t count, size_t item_bytes) {
  void *memory = calloc(count ? count : 1, item_bytes);
  if (!memory) error_set("out of memory: %.1f MB more was needed.", (double)count * (double)item_bytes / 1e6);
  return memory;
}
