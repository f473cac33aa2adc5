/* report.html: one or more runs at a glance, in a page that needs no other file and no script. */
#pragma once

#include "base/error.h"

#include <stdio.h>

/* Writes the page to `out`, a file or a folder, or if that is NULL into the first folder. Unless `ranking` is
 * NULL, prints the runs to it in the page's order. A run may still be going. */
dt_status report_write(const char *const *folders, int count, const char *out, FILE *ranking);
