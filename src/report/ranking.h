/* Which runs may be ranked against each other, and their order. */
#pragma once

#include "src/report/run.h"

/* Puts runs whose validation losses measure the same side by side, and sets their `group`. Within one the
 * lowest loss comes first, or error if all monitor that. Groups and ties keep the order in which they were
 * named, and runs without validation come last. */
void ranking_sort(run_record *runs, int count);

/* What first sets two of the sorted runs apart, such as "loss" or "validation data"; NULL if nothing does. */
const char *ranking_obstacle(const run_record *runs, int count);
