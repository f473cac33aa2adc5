#include "base/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

dt_status module_find(const char *name, const char *symbol, const void **address) {
  char folder[PATH_MAX] = {0}, path[2 * PATH_MAX];
  if (readlink("/proc/self/exe", folder, sizeof folder - 1) <= 0)
    return DT_FAIL(DT_FAILED, "cannot find the program's own folder: %m");
  *strrchr(folder, '/') = '\0';

  snprintf(path, sizeof path, "%s/%s", folder, name);
  if (access(path, F_OK) != 0) snprintf(path, sizeof path, "%s/%s/%s", folder, DTRAIN_MODULE_FOLDER, name);
  if (access(path, F_OK) != 0) return DT_FAIL(DT_FAILED, "this build has no %s", name);

  void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  *address = module ? dlsym(module, symbol) : NULL;
  return *address ? DT_OK : DT_FAIL(DT_FAILED, "%s", dlerror());
}
