/* What goes around a net in its graph: statistics, windows of frames, and the layout of images. */
#include "src/onnx/model_graph.h"

#include "base/memory.h"
#include "kernels/mix.h"
#include "src/net/kind.h"

#include <stdlib.h>

static int cast(net_graph *g, int x, graph_type type) {
  return GRAPH_OP(g, "Cast", {x}, .attributes = {INT_ATTRIBUTE("to", type)});
}

static int with_floats(net_graph *g, const char *op, int x, int count, const float *values) {
  return GRAPH_OP(g, op, {x, graph_constant(g, GRAPH_FLOAT, (size_t)count, values)});
}

static int with_doubles(net_graph *g, const char *op, int x, int count, const double *values) {
  return GRAPH_OP(g, op, {x, graph_constant(g, GRAPH_DOUBLE, (size_t)count, values)});
}

static graph_type type_for(const norm *statistics) {
  return statistics->precise_mean ? GRAPH_DOUBLE : GRAPH_FLOAT;
}

static int fill_missing(net_graph *g, const model *m, int x) {
  int means = graph_constant(g, GRAPH_DOUBLE, (size_t)m->frame.width, m->names.means);
  means = cast(g, means, type_for(&m->input_norm));
  int is_present = GRAPH_OP(g, "Equal", {x, x}); /* some runtimes lack IsNaN for doubles */
  return GRAPH_OP(g, "Where", {is_present, x, means});
}

/* By the same steps as dtrain's own, which round alike. */
static int normalise(net_graph *g, const model *m, int x) {
  const norm *given = &m->input_norm;
  if (given->precise_mean) {
    x = with_doubles(g, "Mul", x, 0, &m->input_scale);
    x = with_doubles(g, "Sub", x, given->width, given->precise_mean);
    return cast(g, with_doubles(g, "Mul", x, given->width, given->precise_scale), GRAPH_FLOAT);
  }
  norm folded = {0};
  if (model_fold_input_scale(m, &folded) != DT_OK) {
    g->status = DT_FAILED;
  } else if (folded.width) {
    x = with_floats(g, "Sub", x, folded.width, folded.mean);
    x = with_floats(g, "Mul", x, folded.width, folded.scale);
  }
  norm_free(&folded);
  return x;
}

/* As `enhance` does for a sequence: a frame of digital silence shows the training data's mean. */
static int cover_silence(net_graph *g, int given, int normalised) {
  int peak =
      GRAPH_OP(g, "ReduceMax", {cast(g, given, GRAPH_FLOAT)}, .attributes = {INTS_ATTRIBUTE("axes", 1)});
  int has_sound = graph_with_number(g, "Greater", peak, MIX_LOG_FLOOR);
  return GRAPH_OP(g, "Mul", {normalised, cast(g, has_sound, GRAPH_FLOAT)});
}

static int integer(net_graph *g, int64_t value) { return graph_constant(g, GRAPH_INT64, 0, &value); }

/* Row n is frames n - offset and on, where the sentence's first and last repeat. */
static int splice(net_graph *g, const row_rule *rule, int frames) {
  int zero = integer(g, 0), one = integer(g, 1), first = integer(g, -rule->offset);
  int taps = GRAPH_OP(g, "Range", {first, integer(g, rule->context - rule->offset), one});
  int count = GRAPH_OP(g, "Gather", {GRAPH_OP(g, "Shape", {frames}), zero});
  int anchors = GRAPH_OP(g, "Range", {zero, count, one});
  anchors = GRAPH_OP(g, "Unsqueeze", {anchors, GRAPH_INTS(g, 1)});
  int windows = GRAPH_OP(g, "Add", {anchors, taps});
  windows = GRAPH_OP(g, "Clip", {windows, zero, GRAPH_OP(g, "Sub", {count, one})});
  return graph_flatten(g, GRAPH_OP(g, "Gather", {frames, windows}));
}

static int append_noise_estimate(net_graph *g, int frames, int rows) {
  int start = GRAPH_INTS(g, 0);
  int head = GRAPH_OP(g, "Slice", {frames, start, GRAPH_INTS(g, NOISE_ESTIMATE_FRAMES)});
  int mean = GRAPH_OP(g, "ReduceMean", {head}, .attributes = {INTS_ATTRIBUTE("axes", 0)});
  int repeated = GRAPH_OP(g, "Expand", {mean, GRAPH_OP(g, "Shape", {frames})});
  return GRAPH_OP(g, "Concat", {rows, repeated}, .attributes = {INT_ATTRIBUTE("axis", 1)});
}

static int make_images(net_graph *g, const model *m, int x) {
  shape s = m->net.input;
  if (m->net.frames || m->frame.rank < 3 || m->layout == LAYOUT_CHW) return graph_as_images(g, x, s);
  x = GRAPH_OP(g, "Reshape", {x, GRAPH_INTS(g, 0, s.height, s.width, s.channels)});
  return GRAPH_OP(g, "Transpose", {x}, .attributes = {INTS_ATTRIBUTE("perm", 0, 3, 1, 2)});
}

/* As model_restore_units. */
static int restore_units(net_graph *g, const norm *n, int y) {
  if (n->precise_mean) {
    y = with_doubles(g, "Div", cast(g, y, GRAPH_DOUBLE), n->width, n->precise_scale);
    return with_doubles(g, "Add", y, n->width, n->precise_mean);
  }
  if (!n->width) return y;
  float *divisors;
  if (DT_NEW(divisors, (size_t)n->width) != DT_OK) return g->status = DT_FAILED, 0;
  for (int c = 0; c < n->width; c++) divisors[c] = n->scale[c] != 0 ? n->scale[c] : INFINITY;
  y = with_floats(g, "Div", y, n->width, divisors);
  free(divisors);
  return with_floats(g, "Add", y, n->width, n->mean);
}

dt_status model_graph_build(const model *m, net_graph *g) {
  *g = (net_graph){.net = &m->net, .parameters = m->parameters};
  graph_node input = {.name = "x", .type = type_for(&m->input_norm), .rank = 1, .dims = {m->frame.width}};
  if (m->frame.rank > 1) input.rank = (size_t)m->frame.rank;
  for (int axis = 0; axis < m->frame.rank; axis++) input.dims[axis] = m->frame.dims[axis];
  int frames = graph_append(g, &input);
  if (input.rank > 1) frames = GRAPH_OP(g, "Flatten", {frames});
  if (m->names.fills_missing) frames = fill_missing(g, m, frames);
  int given = frames;
  frames = normalise(g, m, frames);
  if (m->rule.frames && m->audio.target != AUDIO_TARGET_UNKNOWN) frames = cover_silence(g, given, frames);

  int x = m->rule.context > 1 ? splice(g, &m->rule, frames) : frames;
  if (m->rule.noise_estimate) x = append_noise_estimate(g, frames, x);
  bool is_image = m->net.frames || shape_is_image(m->net.input);
  int y = graph_sequence(g, 0, m->net.count, is_image ? make_images(g, m, x) : x, &is_image);
  y = restore_units(g, &m->target_norm, is_image ? graph_flatten(g, y) : y);
  if (g->state)
    g->next_state = GRAPH_OP(g, "Identity", {g->next_state}, .name = "next_state", .type = GRAPH_FLOAT,
                             .rank = 1, .dims = {g->nodes[g->state].dims[0]});
  GRAPH_OP(g, "Identity", {y}, .name = "y", .type = type_for(&m->target_norm), .rank = 1,
           .dims = {m->net.outputs});
  return g->status;
}
