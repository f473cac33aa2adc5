/* Line charts of the runs' metrics, as SVG that the page's style sheet colours. */
#pragma once

#include "src/report/run.h"

#include <stdio.h>

enum { CHART_COLOURS = 8 };

typedef struct {
  const char *title;
  bool by_step;       /* of the lines of kind "step", not the epochs' */
  figure field;       /* drawn solid */
  bool with_training; /* adds the training loss, dashed */
  double factor;      /* multiplies the values */
  bool from_zero;     /* else the axis fits the values, and is logarithmic where they span decades */
} chart;

/* A figure with a line for each run, or nothing if no run has the fields. */
void chart_draw(FILE *page, const chart *c, const run_record *runs, int count);

/* The run's colour and dash, as a sample for a legend. */
void chart_draw_swatch(FILE *page, const run_record *run);
