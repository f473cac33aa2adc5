#include "src/data/htk_set.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "src/formats/format.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

enum { LIST_MAX_BYTES = 1 << 30 };

/* Adds the first `folder_length` bytes of `folder`, followed by `name`. */
static dt_status add(htk_set *set, const char *folder, int folder_length, const char *name) {
  char **grown = (char **)reallocarray((void *)set->paths, set->count + 1, sizeof *grown);
  if (grown) set->paths = grown;
  if (!grown || asprintf(&grown[set->count], "%.*s%s", folder_length, folder, name) < 0)
    return DT_FAIL(DT_FAILED, "out of memory while listing %s.", name);
  set->count++;
  return DT_OK;
}

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

/* A damaged file with an HTK name counts, so that reading it fails: leaving a sentence out would shift the
 * rest against those of its partner corpus. */
static bool is_htk(const char *path) {
  file_format format;
  return format_from_name(path) == FORMAT_HTK ||
         (format_detect(path, &format) == DT_OK && format == FORMAT_HTK);
}

static dt_status search_folder(const char *folder, htk_set *set) {
  FTS *search = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
  if (!search) return DT_FAIL(DT_BAD_INPUT, "cannot search %s: %s. Check the path.", folder, strerror(errno));
  dt_status status = DT_OK;
  size_t others = 0;
  for (FTSENT *found; status == DT_OK && (found = fts_read(search));) {
    int kind = found->fts_info;
    if (found->fts_level > 0 && found->fts_name[0] == '.')
      fts_set(search, found, FTS_SKIP);
    else if (kind == FTS_DNR || kind == FTS_ERR)
      status = DT_FAIL(DT_BAD_INPUT, "cannot search %s: %s. Check its permissions.", found->fts_path,
                       strerror(found->fts_errno));
    else if (kind == FTS_D || kind == FTS_DP || kind == FTS_DC)
      continue;
    else if (is_htk(found->fts_path))
      status = add(set, "", 0, found->fts_path);
    else
      others++;
  }
  fts_close(search);
  if (others && set->count) log_info("Passed over %zu files in %s that are not HTK.", others, folder);
  return status;
}

static dt_status read_list(const char *list, htk_set *set) {
  char *text;
  DT_TRY(file_read_text(list, LIST_MAX_BYTES, &text));
  const char *slash = strrchr(list, '/');
  dt_status status = DT_OK;
  for (char *rest = text; status == DT_OK && rest;) {
    char *name = text_trim(strsep(&rest, "\r\n"));
    size_t length = strlen(name);
    if (length > 1 && name[0] == '"' && name[length - 1] == '"') {
      name[length - 1] = '\0';
      name++;
    }
    bool beside_list = slash && name[0] != '/' && !file_exists(name);
    if (*name && *name != '#') status = add(set, list, beside_list ? (int)(slash - list) + 1 : 0, name);
  }
  free(text);
  return status;
}

static bool is_list(const char *path) {
  return file_has_suffix(path, ".scp") || file_has_suffix(path, ".list") || file_has_suffix(path, ".lst") ||
         file_has_suffix(path, ".txt");
}

/* A name that does not exist may be a glob or a comma list. */
static dt_status add_file(const char *path, htk_set *set) {
  file_format format;
  if (file_exists(path) && format_detect(path, &format) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT, "%s A list of files must end in .scp, .list, .lst or .txt.",
                   error_message());
  return add(set, "", 0, path);
}

dt_status htk_set_find(const char *path, htk_set *set) {
  *set = (htk_set){0};
  DT_TRY(file_is_folder(path) ? search_folder(path, set)
         : is_list(path)      ? read_list(path, set)
                              : add_file(path, set));
  return set->count ? DT_OK : DT_FAIL(DT_BAD_INPUT, "%s gives no HTK files. Check the path.", path);
}

void htk_set_free(htk_set *set) {
  for (size_t i = 0; i < set->count; i++) free(set->paths[i]);
  free((void *)set->paths);
}
