/* The ends of a sequence's rows in evaluation (kernels/sequence.h): the frames before, and those after. */
#include "kernels/cpu/executor.h"

void cpu_clear_dead_frames(const pass *p, const node *n) {
  size_t frame = n->inputs / (size_t)n->stage.in.height;
  for (size_t row = 0; row < p->rows; row++) {
    size_t live = pass_live_frames(p, row) * frame;
    memset((float *)n->input + row * n->inputs + live, 0, (n->inputs - live) * sizeof(float));
  }
}

/* n->memory keeps the last frames of each row's output. */
static size_t history_memory(const cpu_plan *plan, const node *n) {
  return plan_most_rows(plan) * (n->units - n->inputs);
}

static void history_forward(const pass *p, const node *n) {
  size_t past = n->units - n->inputs;
  for (size_t row = 0; row < p->rows; row++) {
    float *kept = n->memory + row * past, *frames = n->output + row * n->units;
    if (!sequence_continues(p->descriptors[row])) memset(kept, 0, past * sizeof *kept);
    memcpy(frames, kept, past * sizeof *kept);
    memcpy(frames + past, n->input + row * n->inputs, n->inputs * sizeof *frames);
    memcpy(kept, frames + n->inputs, past * sizeof *kept);
  }
}

const cpu_operation cpu_history = {.forward = history_forward, .memory = history_memory};
