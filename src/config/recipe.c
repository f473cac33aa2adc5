/* The keys that decide a result: writing them down, and comparing two runs' values. */
#include "base/text.h"
#include "src/config/value.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool decides(const config_key *key) {
  return key->commands & COMMAND_TRAIN && key->flags & KEY_DECIDES;
}

static bool has_value(const config *settings, const config_key *key) {
  bool is_text = key->type == VALUE_TEXT || key->type == VALUE_PATH || key->type == VALUE_PATHS ||
                 key->type == VALUE_RANGE;
  if (is_text) return *(const char *const *)((const char *)settings + key->offset) != NULL;
  return key->fallback || config_is_given(settings, key->offset);
}

/* The value on one line, to be freed; empty where the key has none. */
static dt_status spell(const config *settings, const config_key *key, char **text) {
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

dt_status config_recipe(const config *settings, char **text) {
  text_builder builder;
  DT_TRY(text_begin(&builder));
  fputs("# Every key that decides this run's result. Running this recipe repeats the run.\n", builder.stream);
  dt_status status = DT_OK;
  for (const config_key *key = config_keys; key < config_keys + config_key_count && status == DT_OK; key++) {
    char *value = NULL;
    if (decides(key)) status = spell(settings, key, &value);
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

static void describe(char *to, size_t bytes, const char *value) {
  snprintf(to, bytes, "%s", value && value[0] != '\0' ? value : "unset");
}

/* Values that cannot be spelled for lack of memory count as different. */
static bool key_differs(const config *before, const config *after, const config_key *key,
                        config_change *change) {
  char *old = NULL, *new = NULL;
  bool differs =
      spell(before, key, &old) != DT_OK || spell(after, key, &new) != DT_OK || strcmp(old, new) != 0;
  change->key = key->name;
  describe(change->before, sizeof change->before, old);
  describe(change->after, sizeof change->after, new);
  free(old);
  free(new);
  return differs;
}

bool config_differs(const config *before, const config *after, unsigned ignored, config_change *change) {
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++)
    if (decides(key) && !(key->flags & ignored) && key_differs(before, after, key, change)) return true;
  return false;
}

bool config_key_differs(const config *before, const config *after, const char *name) {
  config_change change;
  return key_differs(before, after, key_find(COMMAND_TRAIN, name), &change);
}
