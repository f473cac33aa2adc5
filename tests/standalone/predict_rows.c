/* predict_rows MODEL < FRAMES > OUTPUTS: inference with nothing but src/model and what lies below it.
 * Both streams are raw float32, and the frames are one sentence. */
#include "base/memory.h"
#include "src/model/inference.h"
#include "src/model/model_file.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_FRAMES = 4096 };

static dt_status predict_streams(inference *engine) {
  const model *m = engine->model;
  float *frames = NULL, *outputs = NULL;
  row_descriptor rows[MOST_FRAMES];
  dt_status status;
  DT_TRY_GOTO(DT_NEW(frames, (size_t)MOST_FRAMES * (size_t)m->frame.width));
  DT_TRY_GOTO(DT_NEW(outputs, (size_t)MOST_FRAMES * (size_t)m->net.outputs));
  int count = (int)fread(frames, sizeof *frames * (size_t)m->frame.width, MOST_FRAMES, stdin);
  for (int i = 0; i < count; i++) rows[i] = (row_descriptor){.first = i - m->rule.offset, .high = count - 1};
  DT_TRY_GOTO(inference_run(engine, frames, count, rows, count, outputs));
  fwrite(outputs, sizeof *outputs * (size_t)m->net.outputs, (size_t)count, stdout);
done:
  free(frames);
  free(outputs);
  return status;
}

static dt_status predict(const char *path) {
  model m;
  backend_device *device = NULL;
  inference engine = {0};
  dt_status status;
  DT_TRY_GOTO(model_read(path, &m));
  DT_TRY_GOTO(backend_cpu()->device_open(0, 1, &device));
  DT_TRY_GOTO(inference_open(&m, device, (inference_options){.precision = PRECISION_FP32}, &engine));
  status = predict_streams(&engine);
done:
  inference_close(&engine);
  if (device) device->ops->device_close(device);
  model_free(&m);
  return status;
}

int main(int argc, char **argv) {
  dt_status status = argc == 2 ? predict(argv[1]) : DT_FAIL(DT_BAD_INPUT, "give one model.");
  if (status != DT_OK) fprintf(stderr, "predict_rows: %s\n", error_message());
  return (int)status;
}
