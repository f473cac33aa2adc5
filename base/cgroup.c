#include "base/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The limit that one group's folder sets. */
typedef double limit_reader(const char *folder);

/* The number in a file's first (0) or second (1) word. "max", -1 and a missing file all mean no limit. */
static double read_number(const char *folder, const char *name, int word) {
  char path[2 * PATH_MAX], words[2][32] = {"", ""};
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return INFINITY;
  int found = fscanf(file, "%31s %31s", words[0], words[1]);
  fclose(file);
  double number = found > word ? strtod(words[word], NULL) : 0;
  return number > 0 ? number : INFINITY;
}

static double read_cores(const char *folder) {
  double quota = fmin(read_number(folder, "cpu.max", 0), read_number(folder, "cpu.cfs_quota_us", 0));
  double period = fmin(read_number(folder, "cpu.max", 1), read_number(folder, "cpu.cfs_period_us", 0));
  return isfinite(period) ? quota / period : INFINITY;
}

static double read_memory(const char *folder) {
  return fmin(read_number(folder, "memory.max", 0), read_number(folder, "memory.limit_in_bytes", 0));
}

static bool list_holds(char *list, const char *name) {
  while (list)
    if (strcmp(strsep(&list, ","), name) == 0) return true;
  return false;
}

/* The tightest limit from the process's own group up to the root, as every ancestor's applies too. */
static double tightest_limit(const char *controller, limit_reader *read_limit) {
  double limit = INFINITY;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return limit;

  char line[PATH_MAX], folder[PATH_MAX + 64];
  while (fgets(line, sizeof line, groups)) { /* "ID:CONTROLLERS:PATH"; version 2 lists no controllers */
    char *group = line;
    strsep(&group, ":");
    char *controllers = strsep(&group, ":");
    if (!group) continue;
    bool unified = *controllers == '\0';
    if (!unified && !list_holds(controllers, controller)) continue;

    int root = snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s", unified ? "" : controller);
    snprintf(folder + root, sizeof folder - (size_t)root, "%s/", strsep(&group, "\n"));
    for (char *slash; (slash = strrchr(folder + root, '/'));) {
      *slash = '\0';
      limit = fmin(limit, read_limit(folder));
    }
  }
  fclose(groups);
  return limit;
}

double cgroup_cores(void) { return tightest_limit("cpu", read_cores); }

double cgroup_memory_bytes(void) { return tightest_limit("memory", read_memory); }
