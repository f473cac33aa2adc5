#include "base/tree.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

dt_status tree_search(const char *path, tree_visitor *visit, void *context) {
  FTS *search = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
  if (!search) return DT_FAIL(DT_BAD_INPUT, "cannot search %s: %s. Check the path.", path, strerror(errno));
  dt_status status = DT_OK;
  for (FTSENT *found; status == DT_OK && (found = fts_read(search));) {
    int kind = found->fts_info;
    if (found->fts_level > 0 && found->fts_name[0] == '.')
      fts_set(search, found, FTS_SKIP);
    else if (kind == FTS_DNR || kind == FTS_ERR)
      status = DT_FAIL(DT_BAD_INPUT, "cannot search %s: %s. Check its permissions.", found->fts_path,
                       strerror(found->fts_errno));
    else if (kind != FTS_D && kind != FTS_DP && kind != FTS_DC)
      status = visit(context, found);
  }
  fts_close(search);
  return status;
}

bool tree_holds(const char *outer, const char *inner) {
  char real_outer[PATH_MAX], real_inner[PATH_MAX], copy[PATH_MAX];
  if (!realpath(outer, real_outer)) return false;
  snprintf(copy, sizeof copy, "%s", inner);
  for (char *above = copy; !realpath(above, real_inner); above = dirname(above))
    if (strcmp(above, ".") == 0) return false;
  size_t length = strlen(real_outer);
  return strncmp(real_inner, real_outer, length) == 0 && (real_inner[length] == '/' || !real_inner[length]);
}
