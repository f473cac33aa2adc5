#include "src/audio/folder.h"

#include "base/memory.h"
#include "src/formats/sound.h"

#include <errno.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

size_t folder_stem_length(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot && !strchr(dot, '/') ? (size_t)(dot - name) : strlen(name);
}

static int compare_stems(const void *first, const void *second) {
  const char *a = ((const folder_entry *)first)->name, *b = ((const folder_entry *)second)->name;
  size_t a_length = folder_stem_length(a), b_length = folder_stem_length(b);
  int order = memcmp(a, b, a_length < b_length ? a_length : b_length);
  return order ? order : (a_length > b_length) - (a_length < b_length);
}

static int compare_names(const void *first, const void *second) {
  int order = compare_stems(first, second);
  return order ? order : strcmp(((const folder_entry *)first)->name, ((const folder_entry *)second)->name);
}

static dt_status add_entry(folder *list, const FTSENT *found) {
  if ((list->count & (list->count - 1)) == 0) { /* the capacity is the next power of two */
    folder_entry *grown = reallocarray(list->entries, 2 * (size_t)list->count + 1, sizeof *grown);
    if (!grown) return DT_FAIL(DT_FAILED, "out of memory while listing %s", found->fts_path);
    list->entries = grown;
  }
  folder_entry *entry = &list->entries[list->count];
  DT_TRY(DT_NEW(entry->path, (size_t)found->fts_pathlen + 1));
  memcpy(entry->path, found->fts_path, found->fts_pathlen);
  const FTSENT *top = found;
  while (top->fts_level > 1) top = top->fts_parent;
  entry->name = found->fts_level ? entry->path + top->fts_pathlen - top->fts_namelen : basename(entry->path);
  list->count++;
  return DT_OK;
}

static dt_status visit(FTS *walk, FTSENT *found, folder *list) {
  bool is_root = found->fts_level == 0;
  if (!is_root && found->fts_name[0] == '.') {
    fts_set(walk, found, FTS_SKIP);
    return DT_OK;
  }
  switch (found->fts_info) {
  case FTS_D:
  case FTS_DP:
  case FTS_DC: return DT_OK;
  case FTS_DNR:
  case FTS_ERR:
    return DT_FAIL(DT_BAD_INPUT, "cannot search %s: %s. Check its permissions.", found->fts_path,
                   strerror(found->fts_errno));
  default:
    /* A broken file or link with an audio name is listed, so that whoever reads it can name it. */
    if (is_root || sound_has_known_suffix(found->fts_name) || sound_is_readable(found->fts_path))
      return add_entry(list, found);
    return DT_OK;
  }
}

dt_status folder_search(const char *path, folder *list) {
  *list = (folder){0};
  if (!file_exists(path)) return DT_FAIL(DT_BAD_INPUT, "%s does not exist. Check the path.", path);
  char *roots[] = {(char *)path, NULL};
  FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, NULL);
  if (!walk) return DT_FAIL(DT_BAD_INPUT, "cannot search %s: %s. Check the path.", path, strerror(errno));
  dt_status status = DT_OK;
  for (FTSENT *found; status == DT_OK && (found = fts_read(walk));) status = visit(walk, found, list);
  fts_close(walk);
  DT_TRY(status);
  if (!list->count)
    return DT_FAIL(DT_BAD_INPUT, "%s holds no audio. Give a folder of WAV, FLAC, Ogg, MP3 or SPHERE files.",
                   path);
  qsort(list->entries, (size_t)list->count, sizeof *list->entries, compare_names);
  return DT_OK;
}

const folder_entry *folder_match(const folder *list, const char *name) {
  folder_entry key = {.name = name};
  const folder_entry *same = bsearch(&key, list->entries, (size_t)list->count, sizeof key, compare_names);
  return same ? same : bsearch(&key, list->entries, (size_t)list->count, sizeof key, compare_stems);
}

dt_status folder_make_above(const char *path) {
  char copy[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", path);
  return file_make_folders(dirname(copy));
}

bool folder_holds(const char *outer, const char *inner) {
  char real_outer[PATH_MAX], real_inner[PATH_MAX], copy[PATH_MAX];
  if (!realpath(outer, real_outer)) return false;
  snprintf(copy, sizeof copy, "%s", inner);
  for (char *above = copy; !realpath(above, real_inner); above = dirname(above))
    if (strcmp(above, ".") == 0) return false;
  size_t length = strlen(real_outer);
  return strncmp(real_inner, real_outer, length) == 0 && (real_inner[length] == '/' || !real_inner[length]);
}

void folder_free(folder *list) {
  for (int64_t i = 0; i < list->count; i++) free(list->entries[i].path);
  free(list->entries);
  *list = (folder){0};
}
