/* What a config owns: the memory of its values, and the marks of the keys that were given. */
#include "base/memory.h"
#include "src/config/value.h"

#include <stdlib.h>
#include <string.h>

/* ---- Memory ---- */

struct config_allocation {
  struct config_allocation *next;
  max_align_t content[];
};

void *config_allocate(config *settings, size_t bytes) {
  struct config_allocation *allocation = memory_zeroed(1, sizeof *allocation + bytes);
  if (!allocation) return NULL;
  allocation->next = settings->allocations;
  settings->allocations = allocation;
  return allocation->content;
}

char *config_copy(config *settings, const char *text) {
  char *copy = config_allocate(settings, strlen(text) + 1);
  return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void config_free(config *settings) {
  for (struct config_allocation *allocation = settings->allocations, *next; allocation; allocation = next) {
    next = allocation->next;
    free(allocation);
  }
  *settings = (config){0};
}

/* ---- Given keys. Rows that share a field share the first one's mark. ---- */

bool config_is_given(const config *settings, size_t offset) {
  return settings->given[key_row_of_field(offset)];
}

void config_mark_given(config *settings, size_t offset) { settings->given[key_row_of_field(offset)] = true; }
