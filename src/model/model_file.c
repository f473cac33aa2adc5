#include "src/model/model_file.h"

#include "base/memory.h"
#include "src/model/metadata.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The net's parameters as named tensors, in the order of the parameters. */
typedef struct {
  tensor tensors[NET_MAX_TENSORS];
  char names[NET_MAX_TENSORS][LAYER_NAME_BYTES];
  int count;
} net_tensors;

static void list_tensors(const net *n, net_tensors *list) {
  list->count = n->table_count;
  for (int i = 0; i < n->table_count; i++) {
    list->tensors[i] = parameter_tensor(&n->table[i]);
    list->tensors[i].name = net_parameter_name(n, &n->table[i], list->names[i]);
  }
}

tensor parameter_tensor(const parameter *p) {
  tensor t = {.dtype = "F32", .rank = p->rank};
  memcpy(t.dims, p->dims, sizeof p->dims);
  return t;
}

/* ---- Reading ---- */

bool model_is_in(const safetensors *file) {
  const char *format = safetensors_text(file, "format");
  return format && strcmp(format, MODEL_FORMAT) == 0;
}

dt_status model_from_safetensors(const safetensors *file, model *m) {
  memset(m, 0, sizeof *m);
  if (!model_is_in(file))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has weights but does not describe a net. Make a model of it: dtrain convert %s "
                   "model.safetensors net=\"...\"",
                   file->file.path, file->file.path);
  DT_TRY(metadata_to_model(file, m));
  net_tensors wanted;
  list_tensors(&m->net, &wanted);
  for (const tensor *t = wanted.tensors; t < wanted.tensors + wanted.count; t++) {
    const tensor *found = safetensors_find(file, t->name);
    if (!found || found->rank != t->rank || memcmp(found->dims, t->dims, sizeof t->dims) != 0)
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s is damaged: the tensor %s is missing or does not fit its net. Copy or make it again.",
          file->file.path, t->name);
  }
  DT_TRY(DT_NEW(m->parameters, m->net.parameters)); /* only now that the file is known to hold as many */
  float *to = m->parameters;
  for (const tensor *t = wanted.tensors; t < wanted.tensors + wanted.count; to += tensor_count(t++))
    DT_TRY(safetensors_read_floats(file, safetensors_find(file, t->name), to));
  return DT_OK;
}

dt_status model_read(const char *path, model *m) {
  memset(m, 0, sizeof *m);
  safetensors file;
  dt_status status = safetensors_open(path, &file);
  if (status == DT_OK) status = model_from_safetensors(&file, m);
  safetensors_close(&file);
  return status;
}

/* ---- Writing ---- */

dt_status model_check_finite(const model *m, const char *path) {
  int faults = 0;
  for (size_t i = 0; i < m->net.parameters; i++) faults |= !isfinite(m->parameters[i]);
  if (!faults) return DT_OK;
  return DT_FAIL(DT_FAILED,
                 "%s was not written, as the weights are no longer finite. Lower the learning rate.", path);
}

dt_status model_write_with(const char *path, const model *m, const safetensors_content *more) {
  DT_TRY(model_check_finite(m, path));
  net_tensors own;
  list_tensors(&m->net, &own);
  tensor *tensors;
  DT_TRY(DT_NEW(tensors, (size_t)own.count + (size_t)more->count));
  const float *values = m->parameters;
  for (int i = 0; i < own.count; values += tensor_count(&own.tensors[i++])) {
    tensors[i] = own.tensors[i];
    tensors[i].values = values;
  }
  for (int i = 0; i < more->count; i++) tensors[own.count + i] = more->tensors[i];
  json_t *metadata = more->metadata ? json_deep_copy(more->metadata) : json_object();
  safetensors_content content = {tensors, own.count + more->count, metadata, more->checksum, more->previous};
  dt_status status = metadata_from_model(m, metadata);
  if (status == DT_OK) status = safetensors_write(path, &content);
  json_decref(metadata);
  free(tensors);
  return status;
}

dt_status model_write(const char *path, const model *m) {
  return model_write_with(path, m, &(safetensors_content){0});
}
