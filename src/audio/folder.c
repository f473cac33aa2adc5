#include "src/audio/folder.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/tree.h"
#include "src/formats/media/sound.h"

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

/* A broken file or link with an audio name is listed, so that whoever reads it can name it. */
static dt_status add_if_audio(void *context, const FTSENT *found) {
  folder *list = context;
  sound_verdict verdict = found->fts_level == 0 ? SOUND_AUDIO : sound_identify(found->fts_path);
  if (verdict == SOUND_UNREADABLE) {
    log_warning("left out: %s is in a format that dtrain cannot read. Convert it to WAV or FLAC.",
                found->fts_path);
    list->unreadable++;
  }
  return verdict == SOUND_AUDIO ? add_entry(list, found) : DT_OK;
}

dt_status folder_search(const char *path, folder *list) {
  *list = (folder){0};
  if (!file_exists(path)) return DT_FAIL(DT_BAD_INPUT, "%s does not exist. Check the path.", path);
  DT_TRY(tree_search(path, add_if_audio, list));
  if (!list->count)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s holds no audio that can be read. Give a folder of WAV, FLAC, Ogg, MP3 or SPHERE files.", path);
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

void folder_free(folder *list) {
  for (int64_t i = 0; i < list->count; i++) free(list->entries[i].path);
  free(list->entries);
  *list = (folder){0};
}
