/* A table of class labels in memory, for a format that holds them beside its inputs. */
#pragma once

#include "src/formats/tables/table.h"

/* Gives `t` its `targets`: t->rows labels of 0, at `*labels` for the format to fill in. Where they have
 * names, it adds those to t->targets->classes in any order, and the data set numbers them anew. */
dt_status labels_attach(table *t, int32_t **labels);

/* Makes `t`, of one value a row, such a table itself. It takes over `labels`, [t->rows]. */
void labels_replace(table *t, int32_t *labels);

/* The same, with the labels that it has. */
dt_status labels_hold(table *t);

/* Label i becomes numbers[i]. */
void labels_renumber(table *t, const int *numbers);
