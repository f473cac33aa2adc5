/* The files of a corpus that is kept as a file a sentence: a folder of HTK files, or a list of their paths.
 */
#pragma once

#include "base/error.h"

typedef struct {
  char **paths;
  size_t count;
} htk_set;

/* A folder gives the HTK files in and below it, in byte order of their names. A list (.scp, .list, .lst or
 * .txt) gives a path a line, from the working folder or else from its own. Anything else is a set of one.
 * Free it even on failure. */
dt_status htk_set_find(const char *path, htk_set *set);
void htk_set_free(htk_set *set);
