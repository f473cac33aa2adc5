/* Finding the recordings in a folder, and matching those of two folders by name. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  char *path;
  const char *name; /* the end of `path`: its place within the folder */
} folder_entry;

typedef struct {
  folder_entry *entries; /* in the byte order of their names without endings, so the same on every host */
  int64_t count;
  int64_t unreadable; /* recordings of other formats: warned of, and not among the entries */
} folder;

/* Lists every file under `path` that is named as audio or reads as audio, following links and passing over
 * hidden files and folders. A `path` that is a file gives that one. Finding none is an error. Free the list
 * even on failure. */
dt_status folder_search(const char *path, folder *list);

/* The entry whose name is `name` or, failing that, differs only in its ending; NULL if there is none. */
const folder_entry *folder_match(const folder *list, const char *name);

/* The length of a name without its ending. */
size_t folder_stem_length(const char *name);

/* Makes the folders above a file, where missing. */
dt_status folder_make_above(const char *path);

void folder_free(folder *list);
