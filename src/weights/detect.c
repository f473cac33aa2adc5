#include "src/weights/detect.h"

#include "src/formats/registry.h"

#include <string.h>

dt_status detect_model(const char *path, const file_format *format, bool *described) {
  *described = false;
  if (format->holds != HOLDS_TENSORS) return DT_OK;
  safetensors file;
  dt_status status = safetensors_open(path, &file);
  *described = status == DT_OK && model_is_in(&file);
  safetensors_close(&file);
  return status;
}

dt_status detect_and_read_model(const char *path, model *m) {
  memset(m, 0, sizeof *m);
  const file_format *format;
  DT_TRY(format_detect_weights(path, &format));
  if (format->dense)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has weights but does not describe a net. Make a model of it: dtrain convert %s "
                   "model.safetensors, with BPtrain's keys or net=\"...\"",
                   path, path);
  if (format->holds != HOLDS_TENSORS)
    return DT_FAIL(DT_BAD_INPUT, "%s is not a model: its format is %s. Give a run's model.safetensors first.",
                   path, format->name);
  return model_read(path, m);
}
