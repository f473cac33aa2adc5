/* A setting of the whole process, and so the program's to make: libdtrain must leave its host's alone. */
#include "base/memory.h"

#include <malloc.h>

/* glibc sets 64 MB of addresses aside for each thread that allocates. */
__attribute__((constructor)) static void share_one_arena(void) {
  if (memory_is_limited()) mallopt(M_ARENA_MAX, 1);
}
