/* The table that leads the page: a row for each run, with the keys that differ and its best epoch's result.
 */
#pragma once

#include "src/report/run.h"

#include <stdio.h>

typedef struct {
  const config_key *key;
  size_t letters;    /* of its longest value */
  size_t head, tail; /* bytes that every value starts and ends with, and that are not shown */
} key_column;

typedef struct {
  const run_record *runs; /* ranked */
  int count;
  key_column keys[CONFIG_MAX_KEYS];
  int key_count;
  unsigned figures; /* a bit for each that some run has */
  int width;        /* of the narrowest window that holds the table, in pixels */
} overview;

dt_status overview_measure(const run_record *runs, int count, overview *self);
dt_status overview_print(FILE *page, const overview *self);
