#include "src/formats/registry.h"

#include "base/file.h"
#include "src/formats/foreign.h"

#include <string.h>

#define ADDRESS(format) &(format),
static const file_format *const own_formats[] = {FORMATS(ADDRESS)};
enum { OWN_COUNT = sizeof own_formats / sizeof(void *) };

/* dtrain's own formats, then the foreign ones, then NULL. */
static const file_format *format_at(size_t index) {
  if (index < OWN_COUNT) return own_formats[index];
  return index - OWN_COUNT < foreign_format_count ? &foreign_formats[index - OWN_COUNT] : NULL;
}

static const char *list(bool (*test)(const file_format *), bool by_ending, char text[FORMAT_LIST_BYTES]) {
  int left = 0;
  for (int i = 0; i < OWN_COUNT; i++) left += test(own_formats[i]);
  text[0] = '\0';
  for (int i = 0; i < OWN_COUNT; i++) {
    if (!test(own_formats[i])) continue;
    size_t used = strlen(text);
    left--;
    snprintf(text + used, FORMAT_LIST_BYTES - used, "%s%s",
             by_ending ? own_formats[i]->endings[0] : own_formats[i]->label,
             left > 1    ? ", "
             : left == 1 ? " or "
                         : "");
  }
  return text;
}

const char *format_list(bool (*test)(const file_format *), char text[FORMAT_LIST_BYTES]) {
  return list(test, false, text);
}

const char *format_list_endings(bool (*test)(const file_format *), char text[FORMAT_LIST_BYTES]) {
  return list(test, true, text);
}

/* ---- By name ---- */

member_path format_split_path(const char *path) {
  member_path parts = {0};
  for (const char *colon = file_exists(path) ? NULL : strchr(path, ':'); colon;
       colon = strchr(colon + 1, ':')) {
    snprintf(parts.file, sizeof parts.file, "%.*s", (int)(colon - path), path);
    if (!file_exists(parts.file) || file_is_folder(parts.file)) continue;
    parts.member = colon[1] ? colon + 1 : NULL;
    return parts;
  }
  snprintf(parts.file, sizeof parts.file, "%s", path);
  return parts;
}

static const file_format *find_by_ending(const char *path) {
  const file_format *format;
  for (size_t i = 0; (format = format_at(i)); i++)
    for (size_t e = 0; e < sizeof format->endings / sizeof *format->endings && format->endings[e]; e++)
      if (file_has_suffix(path, format->endings[e])) return format;
  return NULL;
}

const file_format *format_from_name(const char *path) {
  const file_format *named = find_by_ending(path);
  return named && named->holds != HOLDS_FOREIGN ? named : NULL;
}

dt_status format_check_ending(const char *path, const file_format *own, const char *what) {
  const file_format *named = find_by_ending(path);
  if (!named || named == own) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is named as another format than the one that is written. Give the name of %s.", path,
                 what);
}

/* ---- By content ---- */

static dt_status read_head(const char *path, file_head *head) {
  file_reader file;
  DT_TRY(file_open(path, &file));
  *head = (file_head){.path = path,
                      .file_bytes = file.bytes,
                      .count = file.bytes < FILE_HEAD_BYTES ? (size_t)file.bytes : FILE_HEAD_BYTES};
  dt_status status = file_read_at(&file, 0, head->bytes, head->count);
  file_close(&file);
  DT_TRY(status);
  return head->count ? DT_OK : DT_FAIL(DT_BAD_INPUT, "%s is empty. Copy or make it again.", path);
}

static format_match match(const file_format *format, const file_head *head, bool is_named) {
  for (size_t m = 0; m < sizeof format->magics / sizeof *format->magics && format->magics[m]; m++)
    if (memcmp(head->bytes, format->magics[m], strlen(format->magics[m])) == 0) return MATCH_CERTAIN;
  format_match found = format->match ? format->match(head) : MATCH_NONE;
  return is_named && format->trusts_name && found < MATCH_NAME ? MATCH_NAME : found;
}

/* With no match, a foreign ending still tells what to advise. */
static const file_format *recognise(const file_head *head) {
  const file_format *named = find_by_ending(head->path), *format;
  const file_format *best = named && named->holds == HOLDS_FOREIGN ? named : NULL;
  format_match best_match = MATCH_NONE;
  for (size_t i = 0; best_match != MATCH_CERTAIN && (format = format_at(i)); i++) {
    format_match found = match(format, head, format == named);
    if (found > best_match || (found == best_match && found != MATCH_NONE && format == named))
      best = format, best_match = found;
  }
  return best;
}

dt_status format_detect(const char *path, const file_format **format) {
  *format = &picture_folder_format;
  if (file_is_folder(path)) return DT_OK;
  file_head head;
  member_path parts = format_split_path(path);
  DT_TRY(read_head(parts.file, &head));
  *format = recognise(&head);
  char data[FORMAT_LIST_BYTES], weights[FORMAT_LIST_BYTES];
  if (!*format)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is in no format that dtrain knows, or its start is damaged. Data must be %s, and "
                   "weights %s.",
                   path, format_list(format_holds_rows, data), format_list(format_holds_weights, weights));
  if ((*format)->holds == HOLDS_FOREIGN)
    return DT_FAIL(DT_BAD_INPUT, "%s is %s, which is no format of data or weights that dtrain reads. %s",
                   path, (*format)->what, (*format)->advice);
  if (parts.member && !(*format)->has_members)
    return DT_FAIL(DT_BAD_INPUT, "%s holds no named arrays: its format is %s. Leave out :%s.", parts.file,
                   (*format)->name, parts.member);
  return DT_OK;
}

dt_status format_detect_weights(const char *path, const file_format **format) {
  if (!file_is_folder(path)) return format_detect(path, format);
  return DT_FAIL(DT_BAD_INPUT, "%s is a folder. Name the file in it, such as a run's model.safetensors.",
                 path);
}
