#include "base/names.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

dt_status names_add(name_list *list, const char *name) {
  size_t count = (size_t)list->count;
  DT_TRY(DT_GROW(list->items, count));
  list->items[count] = strdup(name);
  if (!list->items[count]) return memory_fail((double)strlen(name), "names");
  list->count++;
  return DT_OK;
}

dt_status names_copy(const name_list *from, name_list *to) {
  names_free(to);
  for (int i = 0; i < from->count; i++) DT_TRY(names_add(to, from->items[i]));
  return DT_OK;
}

void names_free(name_list *list) {
  for (int i = 0; i < list->count; i++) free(list->items[i]);
  free((void *)list->items);
  *list = (name_list){0};
}

static int compare(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

void names_sort(name_list *list) {
  if (list->count == 0) return;
  qsort((void *)list->items, (size_t)list->count, sizeof *list->items, compare);
  int kept = 1;
  for (int i = 1; i < list->count; i++) {
    if (strcmp(list->items[i], list->items[kept - 1]) == 0)
      free(list->items[i]);
    else
      list->items[kept++] = list->items[i];
  }
  list->count = kept;
}

int names_find(const name_list *list, const char *name, int hint) {
  for (int i = 0; i < list->count; i++) {
    int place = (hint + i) % list->count;
    if (strcmp(list->items[place], name) == 0) return place;
  }
  return -1;
}

const char *names_format(const name_list *list, char text[NAMES_TEXT_BYTES]) {
  enum { SHOWN = 10 };
  int used = 0;
  text[0] = '\0';
  for (int i = 0; i < list->count && i < SHOWN; i++)
    used +=
        snprintf(text + used, NAMES_TEXT_BYTES - (size_t)used, "%s'%.40s'", i ? ", " : "", list->items[i]);
  for (int i = 0; i < used; i++)
    if (iscntrl((unsigned char)text[i])) text[i] = '?';
  if (list->count > SHOWN)
    snprintf(text + used, NAMES_TEXT_BYTES - (size_t)used, " and %d more", list->count - SHOWN);
  return text;
}
