#include "base/file.h"
#include "base/text.h"
#include "src/config/value.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define REFUSE(...) DT_FAIL(DT_BAD_INPUT, __VA_ARGS__)

static const char digits[] = "0123456789";

/* ---- Words ---- */

/* The place of `word` in "a|b|c", in any letter case, or -1. */
static int find_choice(const char *choices, const char *word) {
  for (int index = 0;; index++) {
    size_t length = strcspn(choices, "|");
    if (strlen(word) == length && strncasecmp(choices, word, length) == 0) return index;
    if (choices[length] == '\0') return -1;
    choices += length + 1;
  }
}

static dt_status parse_choice(const config_key *key, const char *text, int *value) {
  *value = find_choice(key->choices, text);
  return *value >= 0 ? DT_OK : REFUSE("Choose one of %s.", key->choices);
}

static dt_status parse_bool(const char *text, bool *value) {
  *value = find_choice("true|yes|on|1", text) >= 0;
  return *value || find_choice("false|no|off|0", text) >= 0 ? DT_OK : REFUSE("Write true or false.");
}

/* ---- Numbers ---- */

static dt_status check_limits(const value_limits *limits, double value) {
  if (value < limits->low || (limits->low_open && value == limits->low))
    return REFUSE("It must be %s %.10g.", limits->low_open ? "above" : "at least", limits->low);
  if (value > limits->high || (limits->high_open && value == limits->high))
    return REFUSE("It must be %s %.10g.", limits->high_open ? "below" : "at most", limits->high);
  return DT_OK;
}

static dt_status parse_int64(const char *text, int64_t *value) {
  return text_to_integer(text, value) ? DT_OK : REFUSE("Write a whole number, in at most 18 digits.");
}

static dt_status parse_int(const value_limits *limits, const char *text, int *value) {
  int64_t wide;
  if (!text_to_integer(text, &wide))
    return REFUSE("Write a whole number from %.10g to %.10g, in digits alone.", limits->low, limits->high);
  DT_TRY(check_limits(limits, (double)wide));
  *value = (int)wide;
  return DT_OK;
}

/* A decimal, or a fraction such as 1/255. */
static dt_status parse_number(const value_limits *limits, char *text, double *value) {
  if (strchr(text, ',')) return REFUSE("Write one number, with a decimal point and no comma.");
  const char *above = strsep(&text, "/");
  double below = 1;
  if (!text_to_number(above, value) || (text && !text_to_number(text, &below)) || below == 0)
    return REFUSE("Write a number, such as 0.5 or 1e-3.");
  *value /= below;
  return check_limits(limits, *value);
}

/* Whether a comma may be a decimal one. "0,01" and "1,5e-3" may; "1e-3,1e-4" and "1,1,0.5" are lists. */
static bool has_decimal_comma(const char *text) {
  bool has_point = strchr(text, '.');
  for (const char *item = text; item; item = strchr(item, ',')) {
    item += strspn(item, ", \t");
    const char *end = item + strspn(item, digits);
    if (end[0] != ',' || !isdigit((unsigned char)end[1])) continue;
    if (!has_point || (end[1] == '0' && isdigit((unsigned char)end[2]))) return true;
  }
  return false;
}

static size_t count_items(const char *list) {
  size_t count = 1;
  for (; *list; list++) count += *list == ',';
  return count;
}

static dt_status parse_numbers(config *settings, const config_key *key, char *text, number_list *list) {
  if (key->type == VALUE_NUMBERS && !(key->flags & KEY_COUNTED) &&
      (text[0] == ',' || has_decimal_comma(text)))
    return REFUSE(
        "That looks like a decimal comma. Write a number with a point, as 0.5, and a list as 1.0,0.5.");
  double *values = config_allocate(settings, count_items(text) * sizeof *values);
  if (!values) return DT_FAILED;
  *list = (number_list){.values = values};
  while (text) {
    char *item = text_trim(strsep(&text, ","));
    if (key->type == VALUE_INTS) {
      int whole;
      DT_TRY(parse_int(&key->limits, item, &whole));
      values[list->count++] = whole;
    } else {
      DT_TRY(parse_number(&key->limits, item, &values[list->count++]));
    }
  }
  return DT_OK;
}

static dt_status parse_span(const value_limits *limits, char *text, number_span *span) {
  const char *low = text_trim(strsep(&text, ":")), *high = text ? text_trim(text) : low;
  if (!text_to_number(low, &span->low) || !text_to_number(high, &span->high) || span->low > span->high)
    return REFUSE("Write low:high, as -5:20, or one number.");
  DT_TRY(check_limits(limits, span->low));
  return check_limits(limits, span->high);
}

static dt_status parse_spans(config *settings, const value_limits *limits, char *text, span_list *list) {
  number_span *spans = config_allocate(settings, count_items(text) * sizeof *spans);
  if (!spans) return DT_FAILED;
  *list = (span_list){.spans = spans};
  while (text) DT_TRY(parse_span(limits, strsep(&text, ","), &spans[list->count++]));
  return DT_OK;
}

static dt_status parse_rate(const char *text, int *rate) {
  int index = find_choice("8000|16000", text);
  *rate = index == 0 ? 8000 : 16000;
  return index >= 0 ? DT_OK : REFUSE("Choose 8000 or 16000. Recordings at other rates are resampled.");
}

/* "784", "28x28" or "3x32x32". */
static dt_status parse_shape(char *text, shape *result) {
  static const value_limits extent = {.low = 1, .high = INT_MAX};
  int sizes[3] = {0}, count = 0;
  while (text)
    if (count == 3 || parse_int(&extent, strsep(&text, "x"), &sizes[count++]) != DT_OK)
      return REFUSE("Write features, height x width, or channels x height x width: 784, 28x28 or 3x32x32.");
  *result = count == 1   ? (shape){sizes[0], 1, 1}
            : count == 2 ? (shape){1, sizes[0], sizes[1]}
                         : (shape){sizes[0], sizes[1], sizes[2]};
  return DT_OK;
}

/* ---- Amounts with a unit ---- */

/* Reads the number that starts `text`, and returns the rest. The amount is 0 where there is none. */
static char *split_amount(char *text, double *amount) {
  char *unit = text + strspn(text, "0123456789."), first = *unit;
  *unit = '\0';
  if (!text_to_number(text, amount)) *amount = 0;
  *unit = first;
  return text_trim(unit);
}

/* Slurm's [days-]hours:minutes:seconds, in seconds; 0 if it is not that. */
static double clock_time(char *text) {
  static const int seconds_in[] = {86400, 3600, 60, 1};
  const char *parts[4] = {"0"};
  if (strchr(text, '-')) parts[0] = strsep(&text, "-");
  for (int i = 1; i < 4; i++) parts[i] = strsep(&text, ":");
  if (text || !parts[3]) return 0;
  double seconds = 0;
  for (int i = 0; i < 4; i++) {
    int64_t count;
    if (!text_to_integer(parts[i], &count) || count < 0) return 0;
    seconds += (double)count * seconds_in[i];
  }
  return seconds;
}

static dt_status parse_seconds(char *text, double *seconds) {
  static const int seconds_in[] = {1, 1, 60, 60, 3600, 86400};
  if (strchr(text, ':')) {
    *seconds = clock_time(text);
  } else {
    int unit = find_choice("s|sec|m|min|h|d", split_amount(text, seconds));
    *seconds *= unit >= 0 ? seconds_in[unit] : 0;
  }
  return *seconds > 0 && *seconds < 1e9
             ? DT_OK
             : REFUSE("Write a time above zero with its unit, as 30s, 10m, 4h or 2d, or as 4:00:00.");
}

static dt_status parse_interval(char *text, interval *every) {
  *every = (interval){0};
  if (text_to_integer(text, &every->steps) && every->steps > 0) return DT_OK;
  every->steps = 0;
  if (parse_seconds(text, &every->seconds) == DT_OK) return DT_OK;
  return REFUSE("Write a count of steps above zero, as 500, or a time, as 30s or 10m.");
}

/* Units are powers of 1024, as Slurm's are. */
static dt_status parse_bytes(char *text, int64_t *bytes) {
  double amount;
  int unit = find_choice("|B||K|KB|KiB|M|MB|MiB|G|GB|GiB|T|TB|TiB", split_amount(text, &amount));
  int power = unit / 3;
  amount = ldexp(amount, 10 * power);
  if (unit < 0 || amount < 1 || amount > 0x1p60) return REFUSE("Write a size above zero, as 500M or 2G.");
  *bytes = (int64_t)amount;
  return DT_OK;
}

/* ---- Paths ---- */

/* A recipe has no shell to expand a leading ~. */
static void print_path(FILE *stream, const char *path, const char *folder) {
  const char *home = getenv("HOME");
  if (home && strncmp(path, "~/", 2) == 0)
    fprintf(stream, "%s%s", home, path + 1);
  else if (folder && path[0] != '/' && path[0] != '\0')
    fprintf(stream, "%s/%s", folder, path);
  else
    fputs(path, stream);
}

/* Makes each of the paths that `separators` divide open from the working folder. */
static dt_status place_paths(config *settings, const char *text, const char *separators, const char *folder,
                             const char **placed) {
  char *rest = config_copy(settings, text), *joined;
  if (!rest) return DT_FAILED;
  text_builder builder;
  DT_TRY(text_begin(&builder));
  while (rest) {
    char *path = strsep(&rest, separators);
    print_path(builder.stream, *separators ? text_trim(path) : path, folder);
    if (rest) fputc(',', builder.stream);
  }
  DT_TRY(text_finish(&builder, &joined));
  *placed = config_copy(settings, joined);
  free(joined);
  return *placed ? DT_OK : DT_FAILED;
}

static dt_status parse_paths(config *settings, const config_key *key, const char *text, const char *folder,
                             const char **paths) {
  DT_TRY(place_paths(settings, text, "", folder, paths));
  /* A comma is part of the name of a file that exists. */
  if (key->type == VALUE_PATH || file_exists(*paths)) return DT_OK;
  return place_paths(settings, text, ",", folder, paths);
}

dt_status value_parse(config *settings, const config_key *key, const char *text, const char *folder) {
  void *field = (char *)settings + key->offset;
  char *copy = config_copy(settings, text);
  if (!copy) return DT_FAILED;
  copy = text_trim(copy);
  switch (key->type) {
  case VALUE_TEXT:
  case VALUE_RANGE: *(const char **)field = copy; break;
  case VALUE_PATH:
  case VALUE_PATHS: return parse_paths(settings, key, text, folder, field);
  case VALUE_BOOL: return parse_bool(copy, field);
  case VALUE_CHOICE: return parse_choice(key, copy, field);
  case VALUE_INT: return parse_int(&key->limits, copy, field);
  case VALUE_INT64: return parse_int64(copy, field);
  case VALUE_NUMBER: return parse_number(&key->limits, copy, field);
  case VALUE_NUMBERS:
  case VALUE_INTS: return parse_numbers(settings, key, copy, field);
  case VALUE_SPAN: return parse_span(&key->limits, copy, field);
  case VALUE_SPANS: return parse_spans(settings, &key->limits, copy, field);
  case VALUE_SECONDS: return parse_seconds(copy, field);
  case VALUE_INTERVAL: return parse_interval(copy, field);
  case VALUE_BYTES: return parse_bytes(copy, field);
  case VALUE_SHAPE: return parse_shape(copy, field);
  case VALUE_RATE: return parse_rate(copy, field);
  }
  return DT_OK;
}
