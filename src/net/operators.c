#include "src/net/operators.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void net_graph_free(net_graph *g) {
  for (int i = 1; i <= g->count; i++)
    if (g->nodes[i].owns_values) free(g->nodes[i].values);
  free(g->nodes);
}

int graph_append(net_graph *g, const graph_node *node) {
  if (g->count + 1 >= g->capacity) {
    size_t capacity = 2 * (size_t)g->capacity + 64;
    graph_node *nodes = reallocarray(g->nodes, capacity, sizeof *nodes);
    if (!nodes) return g->status = memory_fail((double)capacity * sizeof *nodes, "the graph"), 0;
    g->nodes = nodes;
    g->capacity = (int)capacity;
  }
  graph_node *added = &g->nodes[++g->count];
  *added = *node;
  if (!node->name[0])
    snprintf(added->name, sizeof added->name, "%s_%d", node->op ? node->op : "Constant", g->count);
  return g->count;
}

int graph_constant(net_graph *g, graph_type type, size_t count, const void *values) {
  size_t bytes = (count ? count : 1) * (type == GRAPH_FLOAT ? sizeof(float) : sizeof(double));
  void *copy = memory_zeroed(bytes, 1);
  if (!copy) return g->status = DT_FAILED, 0;
  graph_node node = {.type = type, .rank = count > 0, .dims = {(int64_t)count}, .bytes = bytes};
  node.values = memcpy(copy, values, bytes);
  node.owns_values = true;
  int value = graph_append(g, &node);
  if (!value) free(copy);
  return value;
}

int graph_with_number(net_graph *g, const char *op, int x, double number) {
  return GRAPH_OP(g, op, {x, graph_constant(g, GRAPH_FLOAT, 0, &(float){(float)number})});
}

void graph_parameters(net_graph *g, const layer *l, int *values) {
  for (int i = 0; i < l->parameter_count; i++) {
    const parameter *p = &g->net->table[l->first_parameter + i];
    graph_node node = {.type = GRAPH_FLOAT, .rank = (size_t)p->rank, .bytes = p->count * sizeof(float)};
    node.values = g->parameters + p->offset;
    memcpy(node.dims, p->dims, sizeof node.dims);
    net_parameter_name(g->net, p, node.name);
    values[i] = graph_append(g, &node);
  }
}

int graph_recall(net_graph *g, int64_t count) {
  if (!g->state) g->state = graph_append(g, &(graph_node){.name = "state", .type = GRAPH_FLOAT, .rank = 1});
  if (!g->state) return 0;
  int64_t end = g->nodes[g->state].dims[0] += count;
  int start = GRAPH_INTS(g, end - count);
  return GRAPH_OP(g, "Slice", {g->state, start, GRAPH_INTS(g, end)});
}

void graph_remember(net_graph *g, int x) {
  x = GRAPH_OP(g, "Reshape", {x, GRAPH_INTS(g, -1)});
  if (g->next_state) x = GRAPH_OP(g, "Concat", {g->next_state, x}, .attributes = {INT_ATTRIBUTE("axis", 0)});
  g->next_state = x;
}

int graph_last(net_graph *g, int x, int axis, int count) {
  int start = GRAPH_INTS(g, -count), end = GRAPH_INTS(g, INT64_MAX);
  return GRAPH_OP(g, "Slice", {x, start, end, GRAPH_INTS(g, axis)});
}

/* Between a sequence's [1][C][T][W] and [T][C][1][W]. */
static int swap_frames(net_graph *g, int x) {
  return GRAPH_OP(g, "Transpose", {x}, .attributes = {INTS_ATTRIBUTE("perm", 2, 1, 0, 3)});
}

int graph_as_images(net_graph *g, int x, shape s) {
  int height = g->net->frames ? 1 : s.height;
  x = GRAPH_OP(g, "Reshape", {x, GRAPH_INTS(g, 0, s.channels, height, s.width)}); /* 0 keeps N */
  return g->net->frames ? swap_frames(g, x) : x;
}

int graph_flatten(net_graph *g, int x) {
  return GRAPH_OP(g, "Flatten", {g->net->frames ? swap_frames(g, x) : x});
}

int graph_flat_input(net_graph *g, const layer *l, int x) { return l->takes_image ? graph_flatten(g, x) : x; }

int graph_flat_output(net_graph *g, const layer *l, int y) {
  return l->gives_image ? graph_as_images(g, y, l->out) : y;
}
