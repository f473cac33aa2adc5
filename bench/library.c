/* library MODEL MODEL.onnx ROWS CALLS ROUNDS: libdtrain against ONNX Runtime's C API. library.py runs it.
 *
 * Each round times CALLS calls of each on this thread's CPU clock, and prints the seconds of one call. ONNX
 * Runtime has all its optimisations, one thread, and tensors that were made beforehand. */
#include <dtrain.h>
#include <onnxruntime_c_api.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const OrtApi *ort;

static void fail(const char *message) { fprintf(stderr, "%s\n", message), exit(1); }

static void check(OrtStatus *status) {
  if (status) fail(ort->GetErrorMessage(status));
}

static double cpu_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static OrtSession *open_session(const char *path) {
  OrtEnv *environment;
  OrtSessionOptions *options;
  OrtSession *session;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "bench", &environment));
  check(ort->CreateSessionOptions(&options));
  check(ort->SetIntraOpNumThreads(options, 1));
  check(ort->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_ALL));
  check(ort->CreateSession(environment, path, options, &session));
  return session;
}

static OrtValue *as_tensor(float *values, size_t rows, size_t width) {
  OrtMemoryInfo *memory;
  OrtValue *tensor;
  check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  check(ort->CreateTensorWithDataAsOrtValue(memory, values, rows * width * sizeof *values,
                                            (int64_t[]){(int64_t)rows, (int64_t)width}, 2,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &tensor));
  return tensor;
}

int main(int argc, char **argv) {
  if (argc != 6) fail("usage: library MODEL MODEL.onnx ROWS CALLS ROUNDS");
  dtrain_model *model;
  dtrain_context *context;
  if (dtrain_model_open(argv[1], &model) || dtrain_context_create(model, &context)) fail(dtrain_last_error());
  size_t rows = (size_t)atol(argv[3]), inputs = dtrain_model_inputs(model),
         outputs = dtrain_model_outputs(model);
  int calls = atoi(argv[4]), rounds = atoi(argv[5]);
  float *x = calloc(rows * (inputs + 2 * outputs), sizeof *x);
  if (!x) fail("out of memory");
  float *ours = x + rows * inputs, *theirs = ours + rows * outputs;
  for (size_t i = 0; i < rows * inputs; i++) x[i] = (float)(2 * drand48() - 1);

  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (!ort) fail("ONNX Runtime is older than its header");
  OrtSession *session = open_session(argv[2]);
  const OrtValue *in = as_tensor(x, rows, inputs);
  OrtValue *out = as_tensor(theirs, rows, outputs);
  printf("%s\n", OrtGetApiBase()->GetVersionString());
  for (int round = -1; round < rounds; round++) { /* the first warms up */
    double start = cpu_seconds();
    for (int i = 0; i < calls; i++)
      if (dtrain_predict(context, x, rows, ours)) fail(dtrain_last_error());
    double middle = cpu_seconds();
    for (int i = 0; i < calls; i++)
      check(ort->Run(session, NULL, (const char *[]){"x"}, &in, 1, (const char *[]){"y"}, 1, &out));
    if (round >= 0) printf("%g %g\n", (middle - start) / calls, (cpu_seconds() - middle) / calls);
  }
  for (size_t i = 0; i < rows * outputs; i++)
    if (!(fabsf(ours[i] - theirs[i]) <= 1e-5f)) fail("the outputs differ");
  return 0;
}
