#include "src/tasks/htk_set.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"
#include "src/formats/registry.h"

#include <limits.h>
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

/* A damaged file with an HTK name counts, so that reading it fails: leaving a sentence out would shift the
 * rest against those of its partner corpus. */
static bool is_htk(const char *path) {
  const file_format *format;
  return format_from_name(path) == &htk_format ||
         (format_detect(path, &format) == DT_OK && format == &htk_format);
}

typedef struct {
  htk_set *set;
  size_t others; /* files that were passed over */
} htk_search;

static dt_status add_if_htk(void *context, const FTSENT *found) {
  htk_search *search = context;
  if (is_htk(found->fts_path)) return add(search->set, "", 0, found->fts_path);
  search->others++;
  return DT_OK;
}

static dt_status search_folder(const char *folder, htk_set *set) {
  htk_search search = {.set = set};
  dt_status status = tree_search(folder, add_if_htk, &search);
  if (search.others && set->count)
    log_info("Passed over %zu files in %s that are not HTK.", search.others, folder);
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
  const file_format *format;
  if (format_detect(path, &format) == DT_OK && format->marks_sentences) return false; /* Kaldi's */
  return file_has_suffix(path, ".scp") || file_has_suffix(path, ".list") || file_has_suffix(path, ".lst") ||
         file_has_suffix(path, ".txt");
}

static bool starts_with_a_path(const char *path) {
  char line[PATH_MAX];
  FILE *file = fopen(path, "re");
  bool has_line = file && fgets(line, sizeof line, file);
  if (file) fclose(file);
  return has_line && file_exists(text_trim(line));
}

/* A name that does not exist may be a glob or a comma list. */
static dt_status add_file(const char *path, htk_set *set) {
  const file_format *format = NULL;
  if (file_exists(path) && format_detect(path, &format) != DT_OK)
    return DT_FAIL(DT_BAD_INPUT, "%s A list of files must end in .scp, .list, .lst or .txt.",
                   error_message());
  if (format == &csv_format && starts_with_a_path(path))
    return DT_FAIL(DT_BAD_INPUT, "%s is a list of files, so its name must end in .scp, .list, .lst or .txt.",
                   path);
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
