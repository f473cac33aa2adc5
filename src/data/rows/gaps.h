/* The means that stand in for missing inputs. */
#pragma once

#include "src/data/rows/rowset.h"

/* Gives the data set, if its inputs have names, each one's mean over these rows, and fills its gaps with
 * them. */
dt_status gaps_fill_with_means(const rowset *rows);
