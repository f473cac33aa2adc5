/* The keys that decide a result: writing them down, and comparing two runs' values. */
#include "base/text.h"
#include "src/config/value.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool decides(const config_key *key) {
  return key->commands & COMMAND_TRAIN && key->flags & KEY_DECIDES;
}

static bool has_default(const config *settings, const config_key *key) {
  return key->fallback && (settings->clean || !(key->flags & KEY_AUDIO));
}

static bool has_value(const config *settings, const config_key *key) {
  bool is_text = key->type == VALUE_TEXT || key->type == VALUE_PATH || key->type == VALUE_PATHS ||
                 key->type == VALUE_RANGE;
  if (is_text) return *(const char *const *)((const char *)settings + key->offset) != NULL;
  return has_default(settings, key) || config_is_given(settings, key->offset);
}

dt_status key_spell(const config *settings, const config_key *key, char **text) {
  text_builder builder;
  DT_TRY(text_begin(&builder));
  if (has_value(settings, key)) value_print(settings, key, builder.stream);
  DT_TRY(text_finish(&builder, text));
  for (char *at = *text; (at = strpbrk(at, "\r\n"));) *at = ' ';
  return DT_OK;
}

static void print_line(FILE *stream, const char *name, const char *value) {
  char last = value[strlen(value) - 1];
  bool needs_quotes = strchr(value, '#') || isspace((unsigned char)last) || last == '\\';
  const char *quote = !needs_quotes ? "" : strchr(value, '"') ? "'" : "\"";
  fprintf(stream, "%s = %s%s%s\n", name, quote, value, quote);
}

bool key_holds_default(const config *settings, const config_key *key) {
  if (!has_default(settings, key)) return false;
  config plain = {.clean = settings->clean};
  bool same = value_parse(&plain, key, key->fallback, NULL) == DT_OK && !key_differs(&plain, settings, key);
  config_free(&plain);
  return same;
}

/* A recipe lists the general defaults whatever the run, but claims nothing else that did not happen. */
static bool is_recorded(const config *settings, const config_key *key) {
  if (!decides(key)) return false;
  return !key_idle_reason(settings, key) || (!(key->flags & KEY_AUDIO) && key_holds_default(settings, key));
}

dt_status config_recipe(const config *settings, char **text) {
  text_builder builder;
  DT_TRY(text_begin(&builder));
  fputs("# Every key that decides this run's result. Running this recipe repeats the run.\n", builder.stream);
  dt_status status = DT_OK;
  for (const config_key *key = config_keys; key < config_keys + config_key_count && status == DT_OK; key++) {
    char *value = NULL;
    if (is_recorded(settings, key)) status = key_spell(settings, key, &value);
    if (value && value[0] != '\0') print_line(builder.stream, key->name, value);
    free(value);
  }
  DT_TRY(text_finish(&builder, text));
  if (status != DT_OK) {
    free(*text);
    *text = NULL;
  }
  return status;
}

bool key_differs(const config *a, const config *b, const config_key *key) {
  char *first = NULL, *second = NULL;
  bool differs =
      key_spell(a, key, &first) != DT_OK || key_spell(b, key, &second) != DT_OK || strcmp(first, second) != 0;
  free(first);
  free(second);
  return differs;
}

static void describe(const config *settings, const config_key *key, char *to, size_t bytes) {
  char *value = NULL;
  snprintf(to, bytes, "%s", key_spell(settings, key, &value) == DT_OK && value[0] != '\0' ? value : "unset");
  free(value);
}

bool config_differs(const config *before, const config *after, unsigned ignored, config_change *change) {
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    if (!decides(key) || key->flags & ignored || key_idle_reason(after, key)) continue;
    if (!key_differs(before, after, key)) continue;
    change->key = key->name;
    describe(before, key, change->before, sizeof change->before);
    describe(after, key, change->after, sizeof change->after);
    return true;
  }
  return false;
}

bool config_key_differs(const config *before, const config *after, const char *name) {
  return key_differs(before, after, key_find(COMMAND_TRAIN, name));
}
