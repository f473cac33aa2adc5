/* Trees of folders. */
#pragma once

#include "base/error.h"

#include <fts.h>
#include <stdbool.h>

typedef dt_status tree_visitor(void *context, const FTSENT *file);

/* Visits all that is not a folder under `path`, or `path` itself if it is a file: depth first, and each
 * folder in the byte order of its names. Links are followed, a broken one is visited, and hidden names are
 * passed over. */
dt_status tree_search(const char *path, tree_visitor *visit, void *context);

/* Whether `inner`, which need not exist yet, is `outer` or lies within it. */
bool tree_holds(const char *outer, const char *inner);
