#include "src/formats/arrays/members.h"

#include <stdio.h>
#include <string.h>

enum { LISTED_NAMES = 12 };

void member_names_add(member_names *names, const char *name, size_t length) {
  size_t used = strlen(names->text), room = sizeof names->text - used;
  if (names->count < LISTED_NAMES)
    snprintf(names->text + used, room, "%s%.*s", names->count ? ", " : "", (int)length, name);
  else if (names->count == LISTED_NAMES)
    snprintf(names->text + used, room, " and more");
  names->count++;
}

dt_status member_names_refuse(const member_names *names, const member_path *path) {
  if (names->count == 0) return DT_FAIL(DT_BAD_INPUT, "%s holds no arrays. Check the file.", path->file);
  if (path->member)
    return DT_FAIL(DT_BAD_INPUT, "%s has no array named %s. It has %s.", path->file, path->member,
                   names->text);
  return DT_FAIL(DT_BAD_INPUT, "%s holds %lld arrays: %s. Name one, as %s:NAME.", path->file,
                 (long long)names->count, names->text, path->file);
}
