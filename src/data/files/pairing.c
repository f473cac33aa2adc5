#include "src/data/files/pairing.h"

#include "base/log.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LOGGED_PAIRS = 3 };

/* The bytes at either end that every path of a list shares. */
typedef struct {
  const file_list *list;
  size_t head, tail;
} affixes;

/* What tells one path from the others of its list: "12" of x/run12_y.npy. */
typedef struct {
  const char *at, *end;
} stem;

static affixes affixes_of(const file_list *list) {
  const char *first = list->tables[0]->path;
  size_t length = strlen(first), head = length, tail = length;
  for (int i = 1; i < list->count; i++) {
    const char *path = list->tables[i]->path;
    size_t bytes = strlen(path), front = 0, back = 0;
    while (front < head && path[front] == first[front]) front++;
    while (back < tail && back < bytes && path[bytes - 1 - back] == first[length - 1 - back]) back++;
    head = front;
    tail = back;
  }
  /* A number is never cut. */
  while (head > 0 && isdigit((unsigned char)first[head - 1])) head--;
  while (tail > 0 && isdigit((unsigned char)first[length - tail])) tail--;
  return (affixes){list, head, tail};
}

static stem stem_of(affixes shared, int index) {
  const char *path = shared.list->tables[index]->path;
  const char *at = path + shared.head, *end = path + strlen(path) - shared.tail;
  return (stem){at, end > at ? end : at};
}

static bool same_text(stem a, stem b) {
  return a.end - a.at == b.end - b.at && memcmp(a.at, b.at, (size_t)(a.end - a.at)) == 0;
}

static bool next_number(stem *rest, unsigned long long *number) {
  while (rest->at < rest->end && !isdigit((unsigned char)*rest->at)) rest->at++;
  if (rest->at >= rest->end) return false;
  char *after;
  *number = strtoull(rest->at, &after, 10);
  rest->at = after;
  return true;
}

static bool numbers_disagree(stem a, stem b) {
  for (unsigned long long first, second; next_number(&a, &first) && next_number(&b, &second);)
    if (first != second) return true;
  return false;
}

static bool has_namesake(stem wanted, affixes among) {
  for (int i = 0; i < among.list->count; i++)
    if (same_text(wanted, stem_of(among, i))) return true;
  return false;
}

void pairing_report(const file_list *inputs, const file_list *targets) {
  if (inputs->count != targets->count || inputs->count == 1) return;
  log_info("%s and %s make %d pairs of files, starting with:", inputs->key, targets->key, inputs->count);
  for (int i = 0; i < inputs->count && i < LOGGED_PAIRS; i++)
    log_info("  %s with %s", inputs->tables[i]->path, targets->tables[i]->path);
  affixes x = affixes_of(inputs), y = affixes_of(targets);
  for (int i = 0; i < inputs->count; i++) {
    stem own = stem_of(x, i), other = stem_of(y, i);
    if (same_text(own, other) || !(numbers_disagree(own, other) || has_namesake(own, y))) continue;
    log_warning("%s is paired with %s, but their names disagree. If they are no pair, give %s and %s as "
                "comma lists in one order.",
                inputs->tables[i]->path, targets->tables[i]->path, inputs->key, targets->key);
    return;
  }
}
