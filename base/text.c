#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

char *text_trim(char *text) {
  while (isspace((unsigned char)*text) || strncmp(text, NO_BREAK_SPACE, 2) == 0)
    text += isspace((unsigned char)*text) ? 1 : 2;
  size_t length = strlen(text);
  for (;;) {
    if (length >= 1 && isspace((unsigned char)text[length - 1]))
      length -= 1;
    else if (length >= 2 && memcmp(text + length - 2, NO_BREAK_SPACE, 2) == 0)
      length -= 2;
    else
      break;
  }
  text[length] = '\0';
  return text;
}

bool text_to_integer(const char *text, int64_t *value) {
  char *end;
  errno = 0;
  *value = strtoll(text, &end, 10);
  return end != text && *end == '\0' && errno == 0;
}

bool text_to_number(const char *text, double *value) {
  char *end;
  *value = strtod(text, &end);
  return end != text && *end == '\0' && isfinite(*value) && !strpbrk(text, "xX");
}

const char *text_from_number(double value, char text[NUMBER_TEXT_BYTES]) {
  for (int digits = 15; digits <= 17; digits++) {
    snprintf(text, NUMBER_TEXT_BYTES, "%.*g", digits, value);
    if (strtod(text, NULL) == value) break;
  }
  return text;
}

const char *text_from_count(uint64_t count, char text[NUMBER_TEXT_BYTES]) {
  char digits[NUMBER_TEXT_BYTES], *to = text;
  int length = snprintf(digits, sizeof digits, "%llu", (unsigned long long)count);
  for (int i = 0; i < length; i++) {
    if (i > 0 && (length - i) % 3 == 0) *to++ = ',';
    *to++ = digits[i];
  }
  *to = '\0';
  return text;
}

enum { LONGEST_WORD = 40 };

static int least(int a, int b) { return a < b ? a : b; }

static bool same_letter(char a, char b) { return tolower((unsigned char)a) == tolower((unsigned char)b); }

/* Letters inserted, dropped, changed or swapped with a neighbour, in any case. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
  int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
  for (int i = 0; i <= a_length; i++) cost[i][0] = i;
  for (int j = 0; j <= b_length; j++) cost[0][j] = j;
  for (int i = 1; i <= a_length; i++)
    for (int j = 1; j <= b_length; j++) {
      cost[i][j] = least(least(cost[i - 1][j], cost[i][j - 1]) + 1,
                         cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
        cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  return cost[a_length][b_length];
}

void text_consider(nearest_word *search, const char *candidate) {
  int typed_length = (int)strnlen(search->typed, LONGEST_WORD),
      length = (int)strnlen(candidate, LONGEST_WORD);
  int distance = edit_distance(search->typed, typed_length, candidate, length);
  /* One word inside the other, as batch is in batch_size, counts as a slip. */
  if (least(typed_length, length) >= 3 &&
      (strcasestr(search->typed, candidate) || strcasestr(candidate, search->typed)))
    distance = least(distance, 2);
  bool is_near = distance <= 1 + length / 4 || distance <= 1 + typed_length / 4;
  if (is_near && (!search->best || distance < search->distance)) {
    search->best = candidate;
    search->distance = distance;
  }
}

dt_status text_begin(text_builder *builder) {
  *builder = (text_builder){0};
  builder->stream = open_memstream(&builder->text, &builder->bytes);
  return builder->stream ? DT_OK : DT_FAIL(DT_FAILED, "out of memory.");
}

dt_status text_finish(text_builder *builder, char **text) {
  bool failed = ferror(builder->stream);
  if (fclose(builder->stream) != 0 || failed) {
    free(builder->text);
    *text = NULL;
    return DT_FAIL(DT_FAILED, "out of memory.");
  }
  *text = builder->text;
  return DT_OK;
}
