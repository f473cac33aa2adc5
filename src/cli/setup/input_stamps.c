#include "src/cli/setup/input_stamps.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"
#include "src/config/keys.h"
#include "src/data/rows/fingerprint.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static dt_status add_file(void *context, const FTSENT *file) {
  uint64_t *stamp = context;
  struct stat about;
  if (stat(file->fts_path, &about) != 0) return DT_OK;
  int64_t facts[] = {about.st_size, about.st_mtim.tv_sec, about.st_mtim.tv_nsec};
  *stamp = fingerprint_add(*stamp, facts, sizeof facts);
  return DT_OK;
}

/* What cannot be found or searched adds nothing, which is a change like any other. */
static uint64_t stamp_of(const char *name) {
  uint64_t stamp = 0;
  if (file_exists(name)) return tree_search(name, add_file, &stamp) == DT_OK ? stamp : 0;
  char *items = strdup(name);
  for (char *rest = items; rest;) {
    glob_t found = {0};
    if (glob(text_trim(strsep(&rest, ",")), 0, NULL, &found) == 0)
      for (size_t i = 0; i < found.gl_pathc; i++) (void)tree_search(found.gl_pathv[i], add_file, &stamp);
    globfree(&found);
  }
  free(items);
  return stamp;
}

/* The next key after `key`, or the first after NULL, that names files in these settings. */
static const config_key *next_input(const config *settings, const config_key *key, const char **name) {
  for (key = key ? key + 1 : config_keys; key < config_keys + config_key_count; key++) {
    if (!(key->flags & KEY_FILES)) continue;
    *name = *(const char *const *)((const char *)settings + key->offset);
    if (*name) return key;
  }
  return NULL;
}

input_stamps input_stamps_take(const config *settings) {
  input_stamps stamps = {0};
  const config_key *key = NULL;
  const char *name = NULL;
  for (int i = 0; i < MOST_INPUT_KEYS && (key = next_input(settings, key, &name)); i++)
    stamps.of_key[i] = stamp_of(name);
  return stamps;
}

void input_stamps_compare(const config *settings, const input_stamps *before) {
  const config_key *key = NULL;
  const char *name = NULL;
  for (int i = 0; i < MOST_INPUT_KEYS && (key = next_input(settings, key, &name)); i++)
    if (stamp_of(name) != before->of_key[i])
      log_warning("%s=%s was modified, moved or removed during the run. What the run held in memory is from "
                  "before that.",
                  key->name, name);
}
