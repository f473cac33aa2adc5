#include "kernels/graph.h"

#include "base/memory.h"
#include "kernels/gru.h"

#include <stdlib.h>

static bool stage_fits(const plan_spec *spec, int index) {
  const stage *s = &spec->stages[index];
  if (s->input_count != (s->kind == STAGE_ADD ? 2 : 1) || s->first_parameter < 0 || s->parameter_count < 0 ||
      s->first_parameter + s->parameter_count > spec->parameter_count)
    return false;
  for (int k = 0; k < s->input_count; k++) {
    int from = s->inputs[k];
    if (from < NET_INPUT || from >= index) return false;
    if (!shape_equals(s->in, from == NET_INPUT ? spec->stages[0].in : spec->stages[from].out)) return false;
  }
  if (s->groups < 1 || s->in.channels % s->groups != 0 || s->out.channels % s->groups != 0) return false;
  if (s->kind == STAGE_BATCHNORM) return s->parameter_count == NORM_RUNNING_VAR + 1;
  if (s->kind == STAGE_LAYERNORM) return s->parameter_count == NORM_BIAS + 1;
  if (s->kind == STAGE_GRU && (s->in.channels != GRU_GATES * s->out.channels || !stage_has_bias(s)))
    return false;
  const stage matrix = stage_of_matrix(s);
  size_t weights = stage_has_weights(s) ? (size_t)matrix.out.channels * (size_t)stage_fan_in(&matrix) : 0;
  return !stage_has_weights(s) ||
         (s->parameter_count > 0 && spec->parameters[s->first_parameter].count == weights);
}

/* Outputs share memory only with others of their shape, so that padding stays zero. The last has its own. */
static dt_status reuse_outputs(const plan_spec *spec, stage_links *links) {
  int *unread; /* readers still to come, or -1 once the memory has been taken over */
  DT_TRY(DT_NEW(unread, (size_t)spec->stage_count));
  for (int i = 0; i < spec->stage_count; i++) {
    const stage *s = &spec->stages[i];
    links[i].reuses = -1;
    for (int old = 0; old < i && i < spec->stage_count - 1 && links[i].reuses < 0; old++)
      if (unread[old] == 0 && shape_equals(spec->stages[old].out, s->out))
        links[i].reuses = old, unread[old] = -1;
    unread[i] = links[i].readers;
    for (int k = 0; k < s->input_count; k++)
      if (s->inputs[k] != NET_INPUT) unread[s->inputs[k]]--;
  }
  free(unread);
  return DT_OK;
}

dt_status graph_link(const plan_spec *spec, stage_links *links) {
  for (int i = 0; i < spec->stage_count; i++) {
    const stage *s = &spec->stages[i];
    if (!stage_fits(spec, i))
      return DT_FAIL(DT_FAILED, "stage %d does not fit its inputs or its parameters", i);
    links[i] = (stage_links){0};
    for (int k = 0; k < s->parameter_count; k++)
      links[i].is_trained |= parameter_is_trained(&spec->parameters[s->first_parameter + k]);
    if (s->kind == STAGE_BATCHNORM && links[i].is_trained && plan_trains(spec) && spec->bunch == 1 &&
        s->in.height * s->in.width == 1)
      return DT_FAIL(DT_BAD_INPUT,
                     "net: a batchnorm would have one value a channel in every step, and so pass "
                     "nothing on. Raise bunch, or use layernorm.");
    links[i].needs_dy = links[i].is_trained;
    for (int k = 0; k < s->input_count; k++) {
      links[i].needs_dy |= graph_passes_back(links, s, k);
      if (s->inputs[k] != NET_INPUT) links[s->inputs[k]].readers++;
    }
  }
  for (int i = 0; i < spec->stage_count - 1; i++)
    if (links[i].readers == 0) return DT_FAIL(DT_FAILED, "no stage reads stage %d", i);
  if (plan_trains(spec) && !links[spec->stage_count - 1].needs_dy)
    return DT_FAIL(DT_FAILED, "the plan has no parameter to train");
  return reuse_outputs(spec, links);
}
