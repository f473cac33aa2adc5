#include "kernels/sequence.h"

dt_status sequence_check(const plan_spec *spec) {
  const gather_spec *gather = &spec->gather;
  if (!gather->is_sequence)
    return spec->loss == LOSS_COMPRESSED || spec->carries
               ? DT_FAIL(DT_BAD_INPUT, "loss=compressed and streaming work on sequences. Set frames.")
               : DT_OK;
  if (gather->noise_estimate || augment_is_on(gather->augment) || spec->loss == LOSS_LIKELIHOOD)
    return DT_FAIL(DT_BAD_INPUT, "sequences take no noise estimate, crop, flip or cutout, nor the likelihood "
                                 "as their loss. Leave that out, or frames.");
  if (spec->carries && plan_trains(spec)) return DT_FAIL(DT_FAILED, "a plan that trains carries no state");
  for (int i = 0; i < spec->stage_count && spec->carries; i++)
    if (stage_looks_ahead(&spec->stages[i]))
      return DT_FAIL(DT_BAD_INPUT,
                     "layer %d reads later frames, so this net needs a sentence whole. To stream, "
                     "train one whose convolutions are causal.",
                     spec->stages[i].layer);
  return DT_OK;
}

int sequence_add_histories(stage *stages, int count) {
  for (int i = count - 1; i >= 0; i--) {
    if (!stage_is_causal(&stages[i])) continue;
    memmove(stages + i + 1, stages + i, (size_t)(count++ - i) * sizeof *stages);
    for (stage *later = stages + i + 2; later < stages + count; later++)
      for (int k = 0; k < later->input_count; k++) later->inputs[k] += later->inputs[k] >= i;
    stage *conv = &stages[i + 1];
    stages[i] =
        (stage){STAGE_HISTORY, {conv->inputs[0]}, 1, conv->in, conv->in, .groups = 1, .layer = conv->layer};
    stages[i].out.height += conv->window.pad_y;
    conv->inputs[0] = i;
    conv->in = stages[i].out;
    conv->window.pad_y = 0;
  }
  return count;
}
