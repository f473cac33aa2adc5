/* Parsed rows in memory, in blocks that are each stored in the narrowest type that holds them exactly. */
#pragma once

#include "src/formats/tables/table.h"

typedef struct {
  stored_type type;
  void *values;
} grid_block;

typedef struct {
  int width;
  int64_t block_rows, rows;
  grid_block *blocks;
  int64_t bytes;      /* of those */
  double *pending;    /* [block_rows][width]: the rows after the last block */
  double *next;       /* the row among them to fill. NaN is a missing value. */
  bool has_fractions; /* some value is no 32-bit whole number */
} grid;

dt_status grid_create(int width, grid **out); /* free it on failure too */
void grid_free(grid *g);                      /* takes NULL */

/* Keeps the row at `next`. */
dt_status grid_add_row(grid *g);

/* Makes the rows those of `t`, which takes the grid over, on failure too. */
dt_status grid_become_table(grid *g, table *t);
