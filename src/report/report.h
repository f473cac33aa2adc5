/* report.html: one or more runs at a glance, in a page that needs no other file and no script. */
#pragma once

#include "base/error.h"

#include <stdio.h>

/* Writes the page into the first folder. Unless `ranking` is NULL, prints the runs to it, lowest validation
 * loss first. A run may still be going. */
dt_status report_write(const char *const *folders, int count, FILE *ranking);
