/* The runs' curves and a model's plots, as SVG that the page's style sheet colours. */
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

/* The best model's ROC curve, if it has one. */
void chart_draw_roc(FILE *page, const run_record *run);

/* One output's predictions against its targets, which are lists. */
void chart_draw_parity(FILE *page, const run_record *run, const char *name, const json_t *targets,
                       const json_t *predictions);

/* The run's colour and dash, and its folder: a legend's entry. */
void chart_draw_name(FILE *page, const run_record *run);
