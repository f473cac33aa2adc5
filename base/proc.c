#include "base/proc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int64_t proc_figure(const char *path, const char *label, int64_t otherwise) {
  FILE *file = fopen(path, "re");
  if (!file) return otherwise;
  int64_t figure = otherwise;
  for (char line[256]; fgets(line, sizeof line, file);) {
    if (strncmp(line, label, strlen(label)) != 0) continue;
    figure = strtoll(line + strlen(label), NULL, 10);
    break;
  }
  fclose(file);
  return figure;
}
