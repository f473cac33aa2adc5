#include "src/config/entries.h"

#include "base/log.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

dt_status entries_refuse(const entries *all, int line) {
  if (line > 0) error_set("%s, line %d: %s", all->recipe, line, error_message());
  return DT_BAD_INPUT;
}

static void explain_unknown(command_id command, const char *name) {
  const char *nearest = key_nearest(command, name);
  if (key_find(~command, name)) /* another command takes it */
    error_set("%.100s is not a key of this command.", name);
  else
    error_set("unknown key %.100s.", name);
  if (nearest)
    error_set("%s Did you mean %s?", error_message(), nearest);
  else
    error_set("%s The command's --help lists its keys.", error_message());
}

dt_status entries_add(entries *all, command_id command, entry typed) {
  const config_key *key = key_find(command, typed.name);
  /* A .wts file converts with the whole line that trained it, most of which says nothing about the net. */
  if (!key && command == COMMAND_CONVERT && key_find(COMMAND_BPTRAIN, typed.name)) return DT_OK;
  if (!key) {
    explain_unknown(command, typed.name);
    if (command != COMMAND_BPTRAIN) return entries_refuse(all, typed.line);
    /* Old scripts pass spare keys. */
    log_warning("%s It is ignored.", error_message());
    return DT_OK;
  }
  entry *row = &all->rows[key - config_keys];
  if (row->line > 0 && typed.line > 0)
    log_warning("%s sets %s in line %d and again in line %d. The last one counts.", all->recipe, key->name,
                row->line, typed.line);
  *row = typed;
  return DT_OK;
}

/* ---- Recipes ---- */

/* Cuts the next line from `*text`. It ends in LF, CRLF or CR, unless a backslash comes before that and it is
 * no comment. `*lines` counts the line ends that were passed. */
static char *next_line(char **text, int *lines) {
  char *line = *text;
  bool is_comment = line[strspn(line, " \t")] == '#';
  for (char *start = line;;) {
    char *end = start + strcspn(start, "\r\n"), *last = end;
    size_t break_bytes = *end == '\0' ? 0 : strncmp(end, "\r\n", 2) == 0 ? 2 : 1;
    while (last > start && isblank((unsigned char)last[-1])) last--;
    ++*lines;
    if (is_comment || break_bytes == 0 || last == start || last[-1] != '\\') {
      *text = break_bytes > 0 ? end + break_bytes : NULL;
      *end = '\0';
      return line;
    }
    start = end + break_bytes;
    memset(last - 1, ' ', (size_t)(start - last + 1));
  }
}

/* Straight quotes, and the curly ones that word processors put in their place. */
static const char *const quotes[][2] = {
    {"\"", "\""}, {"'", "'"}, {"\xE2\x80\x9C", "\xE2\x80\x9D"}, {"\xE2\x80\x98", "\xE2\x80\x99"}};

/* Takes the quotes and the comment from a value. In a path, only a # that follows a space starts
 * a comment. */
static dt_status unwrap_value(char *text, bool is_path, const char **value) {
  for (size_t i = 0; i < sizeof quotes / sizeof *quotes; i++) {
    const char *open = quotes[i][0], *close = quotes[i][1];
    if (strncmp(text, open, strlen(open)) != 0) continue;
    *value = text + strlen(open);
    for (char *end = strstr(*value, close); end; end = strstr(end + 1, close)) {
      const char *after = end + strlen(close);
      after += strspn(after, " \t");
      if (*after != '\0' && *after != '#') continue;
      *end = '\0';
      return DT_OK;
    }
    return DT_FAIL(DT_BAD_INPUT, "the value starts with a quote but does not end with one. Close it.");
  }
  for (char *mark = strchr(text, '#'); mark; mark = strchr(mark + 1, '#'))
    if (!is_path || mark == text || isblank((unsigned char)mark[-1])) {
      *mark = '\0';
      break;
    }
  *value = text_trim(text);
  return DT_OK;
}

static dt_status explain_line(const char *line) {
  if (line[0] == '[') return DT_FAIL(DT_BAD_INPUT, "a recipe has no sections. Remove %.100s.", line);
  return DT_FAIL(
      DT_BAD_INPUT,
      "expected key = value, but found \"%.100s\". Start a comment with #, and end a line with \\ to "
      "continue it on the next. The layers of net may go on in indented lines.",
      line);
}

static dt_status split_line(command_id command, char *line, entry *typed) {
  size_t name_bytes = strcspn(line, "=:#");
  if (line[name_bytes] != '=' || name_bytes == 0 || line[0] == '[') return explain_line(line);
  line[name_bytes] = '\0';
  char *value = text_trim(line + name_bytes + 1);
  typed->name = text_trim(line + strspn(line, "-"));
  const config_key *key = key_find(command, typed->name);
  return unwrap_value(value, key && (key->type == VALUE_PATH || key->type == VALUE_PATHS), &typed->value);
}

/* Whether it is indented and is no `key = value`: a layer's options come after its colon. */
static bool holds_layers(const char *line) {
  return isblank((unsigned char)line[0]) && line[strcspn(line, "=:#")] != '=';
}

/* The value lies earlier in the same text, so there is room after it. */
static void append_layers(char *value, char *line) {
  char *end = value + strlen(value);
  line[strcspn(line, "#")] = '\0';
  line = text_trim(line);
  if (end > value) *end++ = ' ';
  memmove(end, line, strlen(line) + 1);
}

dt_status entries_add_recipe(entries *all, command_id command, char *text) {
  char *layers = NULL; /* the value of `net`, while later lines may add to that */
  for (int lines = 0; text;) {
    entry typed = {.line = lines + 1};
    char *line = next_line(&text, &lines);
    bool continues_net = layers && holds_layers(line);
    line = text_trim(line);
    if (line[0] == '\0' || line[0] == '#' || line[0] == ';') continue;
    if (continues_net) {
      append_layers(layers, line);
      continue;
    }
    if (split_line(command, line, &typed) != DT_OK) return entries_refuse(all, typed.line);
    DT_TRY(entries_add(all, command, typed));
    layers = strcmp(typed.name, "net") == 0 ? (char *)typed.value : NULL;
  }
  return DT_OK;
}
