#include "src/model/model_file.h"

#include "base/memory.h"
#include "src/model/metadata.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
  const parameter *table = m->net.table, *end = table + m->net.table_count;
  char name[LAYER_NAME_BYTES];
  for (const parameter *p = table; p < end; p++) {
    const tensor *found = safetensors_find(file, net_parameter_name(&m->net, p, name));
    tensor wanted = parameter_tensor(p);
    if (!found || found->rank != wanted.rank || memcmp(found->dims, wanted.dims, sizeof wanted.dims) != 0)
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s is damaged: the tensor %s is missing or does not fit its net. Copy or make it again.",
          file->file.path, name);
  }
  DT_TRY(DT_NEW(m->parameters, m->net.parameters)); /* only now that the file is known to hold as many */
  for (const parameter *p = table; p < end; p++) {
    const tensor *found = safetensors_find(file, net_parameter_name(&m->net, p, name));
    DT_TRY(safetensors_read_floats(file, found, m->parameters + p->offset));
  }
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
  int own = m->net.table_count;
  tensor *tensors = NULL;
  char(*names)[LAYER_NAME_BYTES] = NULL;
  json_t *metadata = more->metadata ? json_deep_copy(more->metadata) : json_object();
  dt_status status;
  DT_TRY_GOTO(DT_NEW(tensors, (size_t)own + (size_t)more->count));
  DT_TRY_GOTO(DT_NEW(names, (size_t)own));
  for (int i = 0; i < own; i++) {
    const parameter *p = &m->net.table[i];
    tensors[i] = parameter_tensor(p);
    tensors[i].name = net_parameter_name(&m->net, p, names[i]);
    tensors[i].values = m->parameters + p->offset;
  }
  for (int i = 0; i < more->count; i++) tensors[own + i] = more->tensors[i];
  DT_TRY_GOTO(metadata_from_model(m, metadata));
  status = safetensors_write(
      path, &(safetensors_content){tensors, own + more->count, metadata, more->previous, more->is_final});
done:
  json_decref(metadata);
  free(names);
  free(tensors);
  return status;
}

dt_status model_write(const char *path, const model *m) {
  return model_write_with(path, m, &(safetensors_content){0});
}
