/* A list of names that owns them. Zeroed, it is empty. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

typedef struct {
  char **items;
  int count;
} name_list;

/* Appends a copy of `name`. */
dt_status names_add(name_list *list, const char *name);

/* Replaces `to`. */
dt_status names_copy(const name_list *from, name_list *to);

void names_free(name_list *list); /* leaves it empty */

/* Sorts by bytes, which for UTF-8 is by code point as in Python, and drops repeats. */
void names_sort(name_list *list);

/* The place of `name`, or -1. `hint` is where to look first, so that lists in one order match quickly. */
int names_find(const name_list *list, const char *name, int hint);

enum { NAMES_TEXT_BYTES = 512 };

/* "'a', 'b', 'c' and 7 more", for a message. Returns `text`. */
const char *names_format(const name_list *list, char text[NAMES_TEXT_BYTES]);
