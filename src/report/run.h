/* What a run folder says about its run. */
#pragma once

#include "src/config/config.h"
#include "src/net/net.h"

#include <jansson.h>

typedef struct {
  const char *folder;
  int number; /* its place among the runs that were named, from 0: it picks the colour */
  config settings;
  json_t *epochs, *steps; /* the lines of metrics.jsonl, by kind */
  const json_t *best; /* the epoch with the lowest validation loss; without validation the last; or NULL */
  json_t *summary;    /* run.json, or NULL before the run has ended */
  net net;
  bool has_shapes; /* the net's are known once weights have been saved */
} run_record;

/* Free it even on failure. */
dt_status run_read(const char *folder, int number, run_record *run);
void run_free(run_record *run);

/* A field of a line of metrics.jsonl, or NAN if either is missing. */
double run_figure(const json_t *line, const char *field);
