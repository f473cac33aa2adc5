/* Optional parts of the program, in shared objects, so that dtrain itself starts on a host without CUDA. */
#pragma once

#include "base/error.h"

/* The address of `symbol` in the module `name`, which is looked for beside the program and in its installed
 * library folder. The module stays loaded. On failure the message is the loader's reason. */
dt_status module_find(const char *name, const char *symbol, const void **address);
