/* A graph's nodes as ONNX's messages, which point into it. */
#include "src/onnx/onnx.h"

#include "base/file.h"
#include "base/memory.h"
#include "src/model/model_file.h"
#include "src/onnx/model_graph.h"

#include <src/onnx/onnx.pb-c.h>
#include <stdlib.h>

enum { IR_VERSION = 8 }; /* that of GRAPH_OPSET */

/* The metadata that tells what goes in and what comes out. The rest is in the graph. */
static const char *const kept_keys[] = {
    "net",     "input_names", "target_names",   "class_names", "labels",       "layout",       "input_kind",
    "context", "frames",      "noise_estimate", "audio_rate",  "audio_target", "variance_gain"};
enum { KEPT_KEYS = sizeof kept_keys / sizeof *kept_keys };

/* What one node of the graph becomes. */
typedef struct {
  Onnx__Tensor constant;
  Onnx__Node operation;
  char *inputs[GRAPH_MAX_INPUTS], *output;
  Onnx__Attribute attributes[GRAPH_MAX_ATTRIBUTES], *attribute_list[GRAPH_MAX_ATTRIBUTES];
} node_messages;

/* An input or an output of the graph. */
typedef struct {
  Onnx__Value value;
  Onnx__Type type;
  Onnx__TensorType tensor;
  Onnx__Shape shape;
  Onnx__Dimension dims[1 + TABLE_MAX_RANK], *dim_list[1 + TABLE_MAX_RANK];
} port_messages;

static Onnx__Attribute *describe_attribute(graph_attribute *a, Onnx__Attribute *message) {
  onnx__attribute__init(message);
  message->name = (char *)a->name;
  switch (a->kind) {
  case ATTRIBUTE_FLOAT:
    message->type = ONNX__ATTRIBUTE__KIND__FLOAT, message->has_f = true, message->f = a->number;
    break;
  case ATTRIBUTE_INT:
    message->type = ONNX__ATTRIBUTE__KIND__INT, message->has_i = true, message->i = a->ints[0];
    break;
  case ATTRIBUTE_INTS:
    message->type = ONNX__ATTRIBUTE__KIND__INTS, message->n_ints = a->count, message->ints = a->ints;
    break;
  }
  return message;
}

static Onnx__Node *describe_operator(const net_graph *g, graph_node *node, node_messages *m) {
  Onnx__Node *message = &m->operation;
  onnx__node__init(message);
  message->op_type = (char *)node->op;
  m->output = node->name;
  message->n_output = 1, message->output = &m->output;
  message->input = m->inputs, message->attribute = m->attribute_list;
  for (int i = 0; i < GRAPH_MAX_INPUTS && node->inputs[i]; i++)
    m->inputs[message->n_input++] = g->nodes[node->inputs[i]].name;
  for (int i = 0; i < GRAPH_MAX_ATTRIBUTES && node->attributes[i].name; i++)
    m->attribute_list[message->n_attribute++] = describe_attribute(&node->attributes[i], &m->attributes[i]);
  return message;
}

static Onnx__Tensor *describe_constant(graph_node *node, Onnx__Tensor *message) {
  onnx__tensor__init(message);
  message->name = node->name;
  message->data_type = (int32_t)node->type;
  message->n_dims = node->rank, message->dims = node->dims;
  message->raw_data = (ProtobufCBinaryData){node->bytes, node->values};
  return message;
}

static Onnx__Value *describe_port(graph_node *node, bool has_rows, port_messages *m) {
  *m = (port_messages){.value = ONNX__VALUE__INIT,
                       .type = ONNX__TYPE__INIT,
                       .tensor = ONNX__TENSOR_TYPE__INIT,
                       .shape = ONNX__SHAPE__INIT};
  m->value.name = node->name, m->value.type = &m->type;
  m->type.tensor_type = &m->tensor;
  m->tensor.elem_type = (int32_t)node->type, m->tensor.shape = &m->shape;
  m->shape.n_dim = has_rows + node->rank, m->shape.dim = m->dim_list;
  for (size_t axis = 0; axis < m->shape.n_dim; axis++) {
    Onnx__Dimension *dim = m->dim_list[axis] = &m->dims[axis];
    onnx__dimension__init(dim);
    if (has_rows && axis == 0)
      dim->dim_param = "rows";
    else
      dim->has_dim_value = true, dim->dim_value = node->dims[axis - has_rows];
  }
  return &m->value;
}

static dt_status write_message(const char *path, const Onnx__Model *message) {
  size_t bytes = onnx__model__get_packed_size(message);
  if (bytes > INT32_MAX)
    return DT_FAIL(DT_BAD_INPUT, "%s would take %.1f GB, and an ONNX file holds 2.1. Use libdtrain.", path,
                   (double)bytes / 1e9);
  uint8_t *packed;
  DT_TRY(DT_NEW(packed, bytes));
  onnx__model__pack(message, packed);
  file_writer writer;
  dt_status status = file_create(path, &writer);
  if (status == DT_OK) status = file_finish(&writer, file_write(&writer, packed, bytes));
  free(packed);
  return status;
}

static dt_status write_model(const char *path, Onnx__Graph *graph, const json_t *metadata) {
  Onnx__OperatorSet opset = ONNX__OPERATOR_SET__INIT, *opsets = &opset;
  Onnx__Property properties[KEPT_KEYS], *property_list[KEPT_KEYS];
  Onnx__Model message = ONNX__MODEL__INIT;
  opset.version = GRAPH_OPSET;
  message.ir_version = IR_VERSION, message.producer_name = "dtrain", message.graph = graph;
  message.n_opset_import = 1, message.opset_import = &opsets;
  message.metadata_props = property_list;
  for (size_t i = 0; i < KEPT_KEYS; i++) {
    Onnx__Property *property = &properties[i];
    onnx__property__init(property);
    property->key = (char *)kept_keys[i];
    property->value = (char *)json_string_value(json_object_get(metadata, kept_keys[i]));
    if (property->value) property_list[message.n_metadata_props++] = property;
  }
  return write_message(path, &message);
}

static dt_status write_graph(const char *path, const net_graph *g, const json_t *metadata) {
  Onnx__Graph graph = ONNX__GRAPH__INIT;
  port_messages ports[4];
  Onnx__Value *inputs[2] = {describe_port(&g->nodes[1], true, &ports[0])};
  Onnx__Value *outputs[2] = {describe_port(&g->nodes[g->count], true, &ports[1])};
  if (g->state) {
    inputs[1] = describe_port(&g->nodes[g->state], false, &ports[2]);
    outputs[1] = describe_port(&g->nodes[g->next_state], false, &ports[3]);
  }
  graph.name = "net";
  graph.n_input = graph.n_output = g->state ? 2 : 1;
  graph.input = inputs, graph.output = outputs;
  node_messages *messages = NULL;
  dt_status status;
  DT_TRY_GOTO(DT_NEW(messages, (size_t)g->count + 1));
  /* NOLINTBEGIN(bugprone-sizeof-expression): protobuf-c's lists are of pointers */
  DT_TRY_GOTO(DT_NEW(graph.node, (size_t)g->count));
  DT_TRY_GOTO(DT_NEW(graph.initializer, (size_t)g->count));
  /* NOLINTEND(bugprone-sizeof-expression) */
  for (int i = 1; i <= g->count; i++) {
    graph_node *node = &g->nodes[i];
    if (node->op) graph.node[graph.n_node++] = describe_operator(g, node, &messages[i]);
    if (node->values)
      graph.initializer[graph.n_initializer++] = describe_constant(node, &messages[i].constant);
  }
  status = write_model(path, &graph, metadata);
done:
  free(messages);
  free((void *)graph.node);
  free((void *)graph.initializer);
  return status;
}

dt_status onnx_write(const char *path, const model *m) {
  net_graph g;
  json_t *metadata = json_object();
  dt_status status = model_graph_build(m, &g);
  if (status == DT_OK) status = metadata_from_model(m, metadata);
  if (status == DT_OK) status = write_graph(path, &g, metadata);
  json_decref(metadata);
  net_graph_free(&g);
  return status;
}
