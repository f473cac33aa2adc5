/* The HTML of report.html. */
#pragma once

#include "src/report/run.h"

#include <stdio.h>

/* The runs come ranked. */
dt_status page_write(FILE *page, const run_record *runs, int count);
