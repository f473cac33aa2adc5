/* How a run's best model did on the validation rows, from run.json. */
#pragma once

#include "src/report/run.h"

#include <stdio.h>

/* Prints nothing for a run that has not ended, or has no validation. */
void results_print(FILE *page, const run_record *run);
