/* The kernel's text files under /proc. */
#pragma once

#include <stdint.h>

/* The number after `label`, such as "VmRSS:", on the first line that starts with it; or `otherwise`. */
int64_t proc_figure(const char *path, const char *label, int64_t otherwise);
