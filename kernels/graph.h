/* What follows from the stages' inputs: where gradients flow, and how long an output lives. */
#pragma once

#include "kernels/plan_spec.h"

typedef struct {
  /* How many inputs name its output. A lone reader's dgrad writes this stage's dy, through its epilogue. With
   * more, their gradients are added up first, and the epilogue runs when backward comes to this stage. */
  int readers;
  bool is_trained; /* it has a parameter that learns */
  bool needs_dy;   /* it is trained, or reads a stage that needs its dy */
  /* Evaluation writes its output over that of this earlier stage, which has the same shape and no readers
   * left; or -1. In training every output lives until backward. */
  int reuses;
} stage_links;

/* Fills links[spec->stage_count]. Refuses stages that do not fit together. */
dt_status graph_link(const plan_spec *spec, stage_links *links);

/* Whether backward passes a gradient from the stage to that one of its inputs. */
static inline bool graph_passes_back(const stage_links *links, const stage *s, int input) {
  return s->inputs[input] != NET_INPUT && links[s->inputs[input]].needs_dy;
}
